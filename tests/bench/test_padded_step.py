"""The baseline of the training step, which is timed only on a GPU."""

from collections import Counter

import torch

from bench import padded
from bench.padded_step import PaddedStep
from goodfast import KnowledgeTracer, Sizes
from goodfast.good.training_passes import ROLLOUT_STEPS
from goodfast.models.model import Model


def test_it_gives_the_costly_passes_goodfasts_shares_of_the_students(monkeypatch):
    settings = KnowledgeTracer("akt", "good", d_model=8, backbone_options={"d_ff": 8, "blocks": 1}).settings
    model, codes = Model(settings.blueprint(Sizes(2, 2, 2, 4))), torch.randint(2, (3, 128, 4))
    students, denoise = Counter(), padded.denoise

    def counted(weights, blocks, x, *rest):
        students[torch.is_grad_enabled()] += len(x)
        return denoise(weights, blocks, x, *rest)

    monkeypatch.setattr(padded, "denoise", counted)
    step = PaddedStep(model, settings.recipe(), *codes)
    step.loss().backward()
    few = 128 // 16
    assert students == {True: 2 * few, False: 128 - 2 * few + ROLLOUT_STEPS * few}
    assert all(weight.grad.isfinite().all() for weight in step.weights)
