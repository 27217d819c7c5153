"""A trained model, with all that it needs to read a log."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from goodfast.data.answers import Answers
from goodfast.data.log import Log
from goodfast.data.schema import Schema
from goodfast.data.vocabulary import Vocabulary
from goodfast.errors import DataError
from goodfast.features.base import Features
from goodfast.json_values import json_ready
from goodfast.models.blueprint import Blueprint
from goodfast.models.numpy_model import NumpyModel, under
from goodfast.models.registry import is_ours
from goodfast.models.tally.numpy_form import NumpyTally
from goodfast.record.hashing import plainly_spelled
from goodfast.record.record import TrainingRecord
from goodfast.teaching.catalogue import Catalogue
from goodfast.teaching.mastery import MasteryModel

if TYPE_CHECKING:
    from goodfast.models.model import Model

logger = logging.getLogger("goodfast")
NEARLY_ALL = 0.9


@dataclass(frozen=True, eq=False)
class Fitted:
    """A trained model. It never changes, so any number of students and threads may share it."""

    model: "Model | NumpyModel"  # a loaded model that has a NumPy form is not built in torch
    vocabulary: Vocabulary
    record: TrainingRecord  # which answers it was trained on
    timestamps_mark_start: bool
    schema: Schema  # how the training log was read
    curve: list[dict[str, Any]]  # one entry an epoch
    best_epoch: int
    chosen_steps: int | None = None  # what training chose, if `model` may now sample another number of steps
    mastery: MasteryModel = field(default_factory=MasteryModel)
    retired: frozenset[str] = frozenset()  # questions that are no longer recommended
    courses: Mapping[str, str] = field(default_factory=dict)  # of the questions that belong to one

    @property
    def plan(self) -> Blueprint:
        """What kind of model this is."""
        return self.model.plan

    @property
    def features(self) -> Features:
        """The model's running features, with their tables."""
        return self.model.features

    @property
    def device(self) -> str:
        """Where it predicts, as in "cpu" or "cuda:0"."""
        return str(self.model.device)

    @property
    def predicts_side_by_side(self) -> bool:
        """Whether threads gain from running it at once, and may: a user's module need not be thread-safe."""
        return self.device == "cpu" and (self.plan.has_numpy_form or is_ours(self.plan.backbone))

    @cached_property
    def module(self) -> "Model":
        """The model as a torch module. Asking for it imports torch."""
        return self.model.in_torch() if isinstance(self.model, NumpyModel) else self.model

    @cached_property
    def catalogue(self) -> Catalogue:
        """What mastery and recommendations need of the model."""
        return Catalogue(self.vocabulary, self.mastery, self.retired, self.courses)

    def with_catalogue(self, catalogue: Catalogue) -> "Fitted":
        """The same trained model, with another catalogue that came from its own."""
        return replace(
            self, vocabulary=catalogue.vocabulary, retired=catalogue.retired, courses=catalogue.courses
        )

    @cached_property
    def numpy_networks(self) -> list[NumpyTally]:
        """Each member's NumPy form. It is empty for a model that has none."""
        if not self.plan.has_numpy_form:
            return []
        weights, members = self.model.weights(), range(self.plan.members)
        return [NumpyTally(self.plan.sizes, under(f"members.{n}.backbone.", weights)) for n in members]

    @property
    def sampling_steps(self) -> int | None:
        """The DDIM steps that training chose, or None for a model that does not sample."""
        return self.chosen_steps or self.model.sampling_steps

    @property
    def validation_auc(self) -> float | None:
        """The AUC on the held-out students in the epoch that was kept, if there was one."""
        return self.curve[self.best_epoch - 1]["validation_auc"] if self.best_epoch else None

    @cached_property
    def fingerprint(self) -> str:
        """32 hexadecimal digits that identify the architecture, the weights and the vocabulary.

        Saving and loading keep it. The device, the run configuration and the training record are no part
        of it, since a student's state does not depend on them.
        """
        plan = self.model.plan
        design = [plan.label, plan.backbone_options, plan.plugin_options, asdict(plan.sizes)]
        described = json_ready([design, self.vocabulary.to_json(), self.timestamps_mark_start])
        digest = sha256(json.dumps(described, sort_keys=True, default=repr).encode())
        digest.update(self.vocabulary.extras.numbers.tobytes())
        for name, array in sorted(self.model.weights().items()):
            digest.update(name.encode())
            digest.update(array.tobytes())
        return digest.hexdigest()[:32]

    def with_run(self, device: str, backend: str, sampler: str, steps: int | str) -> "Fitted":
        """The same trained model, on `device` and under another run configuration.

        `steps` is a number of DDIM steps, or "auto" for what training chose. For a model with a NumPy form,
        the device "auto" is the CPU. If nothing differs, the result is this very object.
        """
        if self.plan.has_numpy_form and (device, backend) == ("auto", "auto"):
            device = "cpu"
        if isinstance(self.model, NumpyModel) and (device, backend) == ("cpu", "auto"):
            return self
        from goodfast.hardware import choose_device

        model = self.module.on(choose_device(device)).with_run(backend=backend, sampler=sampler)
        if self.sampling_steps is not None:
            model = model.with_run(sampling_steps=self.sampling_steps if steps == "auto" else steps)
        return self if model is self.model else replace(self, model=model, chosen_steps=self.sampling_steps)

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}  # nothing that is cached

    def encode(self, log: Log) -> Answers:
        """The log's answers in this model's codes."""
        self.check_timestamps(log)
        return Answers.of(log, self.vocabulary, self.timestamps_mark_start)

    def warn_of_unknown_questions(self, log: Log) -> None:
        """Say so if nearly all of the log's rows ask questions that the model has never met."""
        known = self.vocabulary.questions
        if len(known) == 1 or not (self.vocabulary.has_questions and log.has_questions):
            return
        unknown = known.codes(log.questions.tolist()) == 0
        if not unknown.any() or not len(log) or (share := unknown[log.question].mean()) < NEARLY_ALL:
            return
        example = log.questions[log.question[unknown[log.question].argmax()]]
        plain = plainly_spelled(pd.Index([example, *known.names], dtype=object))
        same_number = np.flatnonzero(plain[1:] == plain[0])
        cause = (
            f"The model spells it {known.names[same_number[0]]!r}: read ids as text (dtype=str in pandas)."
            if len(same_number)
            else "Check that the log and the model belong together."
        )
        logger.warning(
            f"{share:.0%} of the rows ask questions that the model does not know, such as {example!r}, "
            f"so they are judged by their concepts alone. {cause}"
        )

    def check_timestamps(self, log: Log) -> None:
        """Refuse timestamps that mark the answer, if the model expects ones that mark the display."""
        timed = log.timestamp is not None and not np.isnan(log.timestamp).all()
        if self.timestamps_mark_start and timed and not log.timestamps_mark_start:
            raise DataError(
                "This model was trained on timestamps that mark each question's display. If this log's do "
                'too, say so with --timestamps start (timestamps="start" in Python).'
            )
