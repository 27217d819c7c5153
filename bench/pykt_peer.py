"""pyKT's models on our data, at our sizes. It is optional: `pip install --no-deps pykt-toolkit`.

It gets the best showing that leaves its models as they are: batches wait on the device, each is cut to its
longest sequence, the optimiser is fused, nothing is read back during an epoch, and bfloat16 is on offer.
"""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from goodfast.hardware import training_precision
from goodfast.training.step import CLIP_NORM


def _dkt(models, sizes, options, q_matrix):
    model = models.dkt.DKT(sizes.concept_sets, options["d_model"], options["dropout"])
    return model, lambda q, c, r: (model(c[:, :-1], r[:, :-1]).gather(2, c[:, 1:, None])[..., 0], 0)


def _akt(models, sizes, options, q_matrix):
    shape = options["d_model"], options["blocks"], options["dropout"], options["d_ff"]
    model = models.akt.AKT(sizes.concept_sets, sizes.questions, *shape, num_attn_heads=options["heads"])

    def forward(q, c, r):
        probability, penalty = model(c, r, q)
        return probability[:, 1:], penalty

    return model, forward


def _sakt(models, sizes, options, q_matrix):
    shape = options["d_model"], options["heads"], options["dropout"], options["blocks"]
    model = models.sakt.SAKT(sizes.concept_sets, sizes.window, *shape)
    return model, lambda q, c, r: (model(c[:, :-1], r[:, :-1], c[:, 1:]), 0)


def _saint(models, sizes, options, q_matrix):
    shape = options["d_model"], options["heads"], options["dropout"], options["blocks"]
    model = models.saint.SAINT(sizes.questions, sizes.concept_sets, sizes.window, *shape)
    return model, lambda q, c, r: (model(q, c, r[:, :-1])[:, 1:], 0)


def _lpkt(models, sizes, options, q_matrix):
    shape = sizes.questions, sizes.concepts - 1, *[options["d_model"]] * 3
    model = models.lpkt.LPKT(1, 1, *shape, dropout=options["dropout"], q_matrix=q_matrix, use_time=False)
    return model, lambda q, c, r: (model(q, r.float())[:, 1:], 0)


# Each gives the module, and a function from [students, length] codes to (chances from step 2 on, penalty).
PEERS = {"dkt": _dkt, "akt": _akt, "sakt": _sakt, "saint_plus": _saint, "lpkt": _lpkt}


class Epoch:
    """A call trains pyKT's version of our `model` for one epoch, and returns the mean loss."""

    def __init__(self, model, answers, batch_size, precision):
        models = pytest.importorskip("pykt.models", reason="pykt-toolkit is not installed")
        self.batch_size, self.precision, self.device = batch_size, precision, model.device
        plan, steps = model.plan, model.dataset(answers, answers.answered).columns[:]
        q_matrix = torch.zeros(plan.sizes.questions, plan.sizes.concepts, device=self.device)
        q_matrix[steps.question[:, None], steps.concepts] = (steps.concepts > 0).float()
        self.model, self.forward = PEERS[plan.backbone_name](
            models, plan.sizes, plan.backbone_options, q_matrix
        )
        self.model.to(self.device).train()
        self.optimiser = torch.optim.AdamW(self.model.parameters(), 1e-3, weight_decay=1e-5, fused=True)

        # pyKT cuts a history into chunks that do not overlap, and drops those of under 3 answers.
        place = answers.position % plan.sizes.window
        chunk = np.cumsum(place == 0) - 1
        lengths = np.bincount(chunk)
        block = torch.zeros(4, len(lengths), plan.sizes.window, dtype=torch.int64, device=self.device)
        columns = steps.question, steps.concept, steps.correct, torch.ones_like(steps.correct)
        block[:, chunk, place] = torch.stack(columns)
        self.block, self.lengths = block[:, lengths >= 3], lengths[lengths >= 3]
        self.rng = np.random.default_rng(0)

    def __call__(self):
        batches = np.array_split(
            self.rng.permutation(len(self.lengths)), -(-len(self.lengths) // self.batch_size)
        )
        rows = torch.as_tensor(np.concatenate(batches), device=self.device).split([len(b) for b in batches])
        losses = [
            self.step(*self.block[:, on_device, : self.lengths[batch].max()].contiguous())
            for batch, on_device in zip(batches, rows, strict=True)
        ]
        return torch.stack(losses).mean().item()

    def step(self, q, c, r, real):
        with training_precision(self.device, self.precision):
            probability, penalty = self.forward(q, c, r)
        share = real[:, 1:] / real[:, 1:].sum()
        loss = F.binary_cross_entropy(probability.float(), r[:, 1:].float(), share, reduction="sum") + penalty
        self.optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), CLIP_NORM, foreach=True)
        self.optimiser.step()
        return loss.detach()
