"""A trained model, with all that it needs to read a log."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from goodfast.checkpoint.record import Ledger
from goodfast.data.answers import Answers
from goodfast.data.log import Log
from goodfast.data.vocabulary import Vocabulary
from goodfast.errors import DataError
from goodfast.models.model import Model


@dataclass(frozen=True, eq=False)
class Fitted:
    model: Model
    vocabulary: Vocabulary
    ledger: Ledger
    timestamps_mark_start: bool
    reading: dict[str, Any]  # the options with which the training log was read
    curve: list[dict[str, Any]]  # one entry an epoch
    best_epoch: int
    # What training settled on. A tracer may have the model sample another number for a while.
    sampling_steps: int | None = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "sampling_steps", self.model.sampling_steps)

    @property
    def validation_auc(self) -> float | None:
        return self.curve[self.best_epoch - 1]["validation_auc"] if self.best_epoch else None

    def encode(self, log: Log) -> Answers:
        self.check_timestamps(log)
        return Answers.of(log, self.vocabulary, self.timestamps_mark_start)

    def check_timestamps(self, log: Log) -> None:
        """A timestamp that marks the answer must not be read as one that marks the display."""
        timed = log.timestamp is not None and not np.isnan(log.timestamp).all()
        if self.timestamps_mark_start and timed and not log.timestamps_mark_start:
            raise DataError(
                "This model was trained on timestamps that mark each question's display. If this log's do "
                'too, say so with --timestamps start (timestamps="start" in Python).'
            )
