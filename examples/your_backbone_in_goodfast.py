"""A backbone of your own, checked for leaks and cross-validated with and without each plug-in."""

import torch
from torch import nn

import goodfast


class MyBackbone(nn.Module):
    def __init__(self, sizes, d_model=32):
        super().__init__()
        self.question = nn.Embedding(sizes.questions, d_model)
        self.answer = nn.Embedding(2, d_model)
        self.gru = nn.GRU(d_model, d_model, batch_first=True)

    def forward(self, batch):
        asked = self.question(batch.question)
        history, _ = self.gru((asked + self.answer(batch.correct)) * batch.keep)
        return torch.cat([batch.previous(history), asked], -1)


print(goodfast.check_causality(MyBackbone))

log = goodfast.simulate(students=80, answers=25, questions=20)
for plugin in ("none", "hd", "good"):
    tracer = goodfast.KnowledgeTracer(MyBackbone, plugin, epochs=4, sampling_steps=1, progress=False)
    print(f"{plugin}: AUC {goodfast.cross_validate(tracer, log, fold=0)['auc']:.3f}")
