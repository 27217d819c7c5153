"""From a new backbone to a paper's table and figures, in the folder paper/. It takes a log's path."""

import sys

import torch
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from torch import nn

import goodfast
from goodfast import KnowledgeTracer, Search


class Mine(nn.Module):
    def __init__(self, sizes, d_model=32):
        super().__init__()
        self.easiness = nn.Parameter(torch.zeros(sizes.questions))
        self.concept, self.answer = nn.Embedding(sizes.concept_sets, d_model), nn.Embedding(2, d_model)
        self.gru, self.head = nn.GRU(d_model, d_model, batch_first=True), nn.Linear(2 * d_model, 1)

    def forward(self, batch):
        asked = self.concept(batch.concept)
        history, _ = self.gru(asked + self.answer(batch.correct))
        states = torch.cat([batch.previous(history), asked], -1)
        return states, self.head(states)[..., 0] + self.easiness[batch.question]


log = goodfast.read_log(sys.argv[1] if len(sys.argv) > 1 else goodfast.simulate(60, 15, questions=20))

# Both neural models get the same budget, and choose within each fold. Mine is checked for leaks.
rates = {"learning_rate": [0.01, 0.03]}
models = {
    "Best-LR": "best_lr",
    "DKT": Search(KnowledgeTracer("dkt", patience=2, progress=False), rates),
    "Mine": Search(KnowledgeTracer(Mine, patience=2, progress=False), rates),
}
split = goodfast.splits.ByStudent(folds=3)
result = goodfast.compare(models, log, split=split, seeds=1, keep_models=True, out="paper")
result.save("paper", layout="wide", slices=[result.by("history"), result.by("question_frequency")])
print(result.to_latex(layout="wide"))

# What the first fold's model makes of a student whom it has never met.
tracer = result.model("Mine", fold=0)
rows = log.of_student(result.predictions["user_id"][0])
goodfast.plot_knowledge(tracer.student(rows).knowledge_over_time()).savefig("paper/knowledge.png")

some = log.select(log.student < 20)
figure = Figure()
figure.add_subplot().scatter(*TSNE(random_state=0).fit_transform(tracer.states(some)).T, c=some.correct, s=8)
figure.savefig("paper/states.png")
