"""A backbone and a plug-in, joined into the one module that is trained, saved and asked."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from goodfast.batching.batch import Batch
from goodfast.batching.dataset import Columns, Dataset
from goodfast.batching.windows import Windows
from goodfast.data.answers import Answers
from goodfast.data.sizes import Sizes
from goodfast.features.base import Features
from goodfast.good.module import GOOD
from goodfast.models import registry
from goodfast.models.base import Prediction
from goodfast.models.blueprint import Blueprint
from goodfast.models.numpy_model import NumpyModel
from goodfast.models.run import hand_to_layers
from goodfast.models.weights import as_arrays
from goodfast.nn.embeddings import Embedded
from goodfast.ops.compile_ahead import compile_ahead
from goodfast.profiling import nvtx_range
from goodfast.run_config import RunConfig


class Member(nn.Module):
    """One backbone with its plug-in. A model with several members averages their logits."""

    def __init__(self, plan: Blueprint) -> None:
        super().__init__()
        self.backbone = plan.backbone(plan.sizes, not plan.plugin.replaces_head, **plan.backbone_options)
        self.plugin = plan.plugin(self.backbone, **plan.plugin_options)

    def read(self, batch: Batch) -> tuple[Embedded, Tensor]:
        """Every token's embeddings, and what the backbone reads out for it."""
        with nvtx_range("backbone", batch.steps.question.device):
            embedded, encoded, _ = self._encode(batch)
            return embedded, self.backbone.read(batch.steps, embedded, encoded, batch.history)

    def forward(self, batch: Batch) -> Prediction:
        """The prediction for the batch's wanted tokens."""
        return self.plugin.predict(self.backbone, batch, *self.read(batch))

    def loss(self, batch: Batch) -> Tensor:
        """A training batch's part of one step's loss, with every auxiliary loss."""
        assert batch.share is not None
        pick = slice(None) if batch.wanted is None else batch.wanted
        correct, share = batch.steps.correct[pick].float(), batch.share[pick]

        def prediction_loss(state: Tensor) -> Tensor:
            logits, _, penalty = self.plugin.predict(self.backbone, batch, embedded, state)
            return (
                F.binary_cross_entropy_with_logits(logits.float(), correct, share, reduction="sum") + penalty
            )

        with nvtx_range("backbone", batch.steps.question.device):
            embedded, encoded, gate_loss = self._encode(batch)
            return gate_loss + self.backbone.training_loss(batch, embedded, encoded, prediction_loss)

    def _encode(self, batch: Batch) -> tuple[Embedded, tuple[Tensor, ...], Tensor | float]:
        """Every token's embeddings, the encoded history, and the loss of the plug-in's gate."""
        embedded = self.backbone.embed(batch.steps, batch.history)
        encoded, keep, gate_loss = self._encode_answers(batch, embedded)
        return embedded._replace(keep=keep), encoded, gate_loss

    def _encode_answers(
        self, batch: Batch, embedded: Embedded
    ) -> tuple[tuple[Tensor, ...], Tensor | None, Tensor | float]:
        history, n = batch.history, batch.history.answered
        if n == 0 and history.past is not None:
            return history.past[self], None, 0.0
        if history.has_queries:
            batch = Batch(batch.steps[:n], history.answers)
            embedded = Embedded(embedded.question[:n], embedded.answer[:n])
        elif history.has_bundles:
            batch = replace(batch, history=history.answers)
        keep, gate_loss = self.plugin.gate(batch, embedded)
        encoded = self.backbone.encode(batch.steps, embedded._replace(keep=keep), batch.history)
        return batch.history.rows(self, *encoded), keep, gate_loss


class Model(nn.Module):
    """The running features and one or more members, built from a blueprint and a run configuration."""

    def __init__(self, plan: Blueprint, run: RunConfig | None = None) -> None:
        super().__init__()
        self.plan, self.run = plan, run or RunConfig()
        self.features = plan.new_features()
        self.members = nn.ModuleList(Member(plan) for _ in range(plan.members))
        hand_to_layers(self.run, self)

    def forward(self, batch: Batch) -> Tensor:
        """The batch's part of one step's loss. Each member answers for its own logits."""
        return torch.stack([cast(Member, member).loss(batch) for member in self.members]).mean()

    def dataset(self, answers: Answers, wanted: np.ndarray) -> Dataset:
        """What it takes to predict the `wanted` rows, on this model's device."""
        windows = Windows.covering(answers, wanted, self.plan.sizes.window)
        return self._dataset(answers, windows, self.features.over(answers))

    def training_dataset(self, answers: Answers, wanted: np.ndarray, overlap: bool = True) -> Dataset:
        """What it takes to train on the `wanted` rows, once `features.learn` has been given them.

        Without `overlap`, windows lie end to end, so that an epoch encodes each answer only once.
        """
        windows = Windows.for_training(answers, wanted, self.plan.sizes.window, overlap)
        return self._dataset(answers, windows, self.features.for_training(answers, wanted))

    def _dataset(self, answers: Answers, windows: Windows, features: np.ndarray) -> Dataset:
        of_concepts, of_questions = self.features.of_concepts(answers), self.features.of_questions(answers)
        return Dataset(answers, windows, Columns(answers, features, of_concepts, self.device, of_questions))

    def probability(self, batch: Batch) -> Tensor:
        """The chance of a right answer, for each wanted token."""
        if batch.steps.question.is_cuda and registry.is_ours(self.plan.backbone):
            compile_ahead(self, partial(self._probability, batch), self.device, self.run.backend)
        return self._probability(batch)

    def _probability(self, batch: Batch) -> Tensor:
        logits = [member(batch).logits.float() for member in self.members]
        return (logits[0] if len(logits) == 1 else torch.stack(logits).mean(0)).sigmoid()

    def weights(self) -> dict[str, np.ndarray]:
        """The network's weights and the features' tables, as they are saved."""
        return NumpyModel(self.plan, self.features, as_arrays(self.state_dict())).weights()

    def solve(self, batches: Iterable[Batch]) -> None:
        """Fit a model that is not neural."""
        cast(Member, self.members[0]).backbone.solve(batches)

    def head_input(self, batch: Batch) -> Tensor:
        """[wanted tokens, width]: what the first member's head is given."""
        return self.members[0](batch).head_input.float()

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.parameters()).device

    @property
    def sampling_steps(self) -> int | None:
        """The DDIM steps of a prediction, or None for a model that does not sample."""
        return next((m.sampling_steps for m in self.modules() if isinstance(m, GOOD)), None)

    def with_run(self, **changes: Any) -> "Model":
        """A model with some fields of its `RunConfig` changed. It shares its weights with this one."""
        run = replace(self.run, **changes)
        if run == self.run:
            return self
        other = self._sharing_weights()
        other.run = run
        hand_to_layers(run, other)
        return other

    def with_features(self, features: Features) -> "Model":
        """A model with other running features and their tables. It shares its network with this one."""
        other = self._sharing_weights()
        other.features = features
        return other

    def _sharing_weights(self) -> "Model":
        return deepcopy(
            self, {id(part): part for part in (*self.parameters(), *self.buffers(), self.features)}
        )

    def on(self, device: torch.device) -> "Model":
        """This model if it is on `device`, and otherwise a copy that is. Unlike `to`, it moves nothing."""
        return self if self.device == device else deepcopy(self).to(device)

    def grown(self, sizes: Sizes) -> "Model":
        """A copy with room for more ids. The new rows start as they would in a new model."""
        larger = Model(replace(self.plan, sizes=sizes), self.run).to(self.device)
        larger.features.load_tables(self.features.grown(sizes).tables())
        old = self.state_dict()
        for name, tensor in larger.state_dict().items():
            tensor[tuple(np.s_[:size] for size in old[name].shape)] = old[name]
        return larger
