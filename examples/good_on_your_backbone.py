"""GOOD on a backbone of your own, trained in a loop of your own."""

import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn.utils.rnn import pad_sequence

import goodfast

WIDTH = 32
torch.manual_seed(0)

log = goodfast.simulate(students=200, answers=20, questions=30)
log["question"] = log.question_id.factorize()[0]
students = [rows for _, rows in log.groupby("user_id")]
questions, responses = (
    pad_sequence([torch.tensor(rows[name].to_numpy()) for rows in students], batch_first=True)
    for name in ("question", "correct")
)
mask = torch.arange(questions.shape[1]) < torch.tensor([len(rows) for rows in students])[:, None]


class Backbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.question, self.response = nn.Embedding(30, WIDTH), nn.Embedding(2, WIDTH)
        self.gru = nn.GRU(WIDTH, WIDTH, batch_first=True)

    def forward(self, questions, responses):
        asked = self.question(questions)
        target = asked + self.response(responses)
        # Shifted by one step: the state at t must not hold the answer at t.
        earlier = nn.functional.pad(self.gru(target)[0], (0, 0, 1, -1))
        return torch.cat([earlier, asked], -1), target


backbone, good = Backbone(), goodfast.GOOD(d_model=WIDTH, d_state=2 * WIDTH, blocks=2, sampling_steps=5)
model = nn.ModuleList([backbone, good])
optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)

for epoch in range(5):
    for batch in torch.randperm(160).split(16):
        state, target = backbone(questions[batch], responses[batch])
        loss = good.loss(good(state, target, mask[batch]), responses[batch], mask[batch])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    print(f"epoch {epoch + 1}: loss {loss.item():.3f}")

model.eval()
with torch.no_grad():
    state, _ = backbone(questions[160:], responses[160:])
    logits = good(state, mask=mask[160:]).logits
print(f"AUC on 40 other students: {roc_auc_score(responses[160:][mask[160:]], logits[mask[160:]]):.3f}")
