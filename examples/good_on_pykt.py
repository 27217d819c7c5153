"""GOOD on pyKT's own AKT, whose code is not changed. It needs `pip install --no-deps pykt-toolkit`."""

from pykt.models.akt import AKT
from torch import nn

import goodfast
from goodfast import KnowledgeTracer


class PyktAkt(nn.Module):
    def __init__(self, sizes, d_model=16):
        super().__init__()
        self.akt = AKT(sizes.concept_sets, sizes.questions, d_model, 1, 0.1, d_ff=32, num_attn_heads=2)
        # goodfast brings the head, so AKT's own is never trained.
        self.akt.out.requires_grad_(False)

    def forward(self, batch):
        # With qtest=True, a pyKT model also returns the states that its head reads.
        _, penalty, states = self.akt(batch.concept, batch.correct, batch.question, qtest=True)
        return states, penalty


models = {
    "pyKT's AKT": KnowledgeTracer(PyktAkt, epochs=3, window=20, progress=False),
    "with GOOD": KnowledgeTracer(PyktAkt, "good", epochs=3, window=20, sampling_steps=5, progress=False),
}
log = goodfast.simulate(students=100, answers=20, questions=30)
result = goodfast.compare(models, log, fold=0, seeds=1)
print(result.to_markdown())
