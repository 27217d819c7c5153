"""Packed batches, assembled on the device from columns that are already there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from goodfast.batching.history import History
from goodfast.batching.windows import Windows
from goodfast.data.answers import Answers
from goodfast.features.times import ELAPSED, INTERVAL, LAG, UNKNOWN


@dataclass(frozen=True, eq=False)
class Steps:
    """What a model knows of each token. Code 0 is an id that is absent, or was not seen in training."""

    question: Tensor  # int64 [tokens]
    concept: Tensor  # int64 [tokens]: one code for each distinct set of concepts
    concepts: Tensor  # int64 [tokens, most members]: the set's members, then 0
    features: Tensor  # float32 [tokens, features]: the model's running features, of earlier answers only
    correct: Tensor  # int64 [tokens]; must reach later tokens only. 0 on a query
    times: Tensor  # float32 [tokens, 3]

    @property
    def lag(self) -> Tensor:
        """Seconds, or -1: the latest gap between answers that is known before this one is given."""
        return self.times[:, LAG]

    @property
    def interval(self) -> Tensor:
        """Seconds since the previous answer, or -1. It must reach later tokens only."""
        return self.times[:, INTERVAL]

    @property
    def elapsed(self) -> Tensor:
        """Seconds spent on this answer, or -1. It must reach later tokens only."""
        return self.times[:, ELAPSED]

    def __len__(self) -> int:
        return self.question.shape[0]

    def __getitem__(self, tokens: Tensor | slice) -> "Steps":
        return self.map(lambda column: column[tokens])

    def map(self, change: Callable[[Tensor], Tensor]) -> "Steps":
        return Steps(*(change(getattr(self, f.name)) for f in fields(self)))

    @staticmethod
    def join(parts: Sequence["Steps"]) -> "Steps":
        """End to end. A part with fewer concept slots, and so fewer features, is widened with zeros."""
        return Steps(*(_join([getattr(part, f.name) for part in parts]) for f in fields(Steps)))


def _join(columns: list[Tensor]) -> Tensor:
    if columns[0].ndim == 2:
        width = max(c.shape[1] for c in columns)
        columns = [c if c.shape[1] == width else F.pad(c, (0, width - c.shape[1])) for c in columns]
    return torch.cat(columns)


@dataclass(frozen=True, eq=False)
class Batch:
    steps: Steps
    history: History
    wanted: Tensor | None = None  # the tokens that need a logit; None means all
    share: Tensor | None = (
        None  # in training, each token's part in the step's mean loss; 0 if it is not scored
    )


class Columns:
    """Encoded rows on a device, kept small."""

    def __init__(
        self, answers: Answers, features: np.ndarray, times: np.ndarray | None, device: torch.device
    ):
        self.device, vocabulary = device, answers.vocabulary
        question = np.where(answers.question < vocabulary.modelled[0], answers.question, 0)
        arrays = *vocabulary.for_model, question, answers.concept_set, answers.correct.clip(min=0)
        self._members, self._set_code, self._question, self._set, self._correct = (
            torch.as_tensor(a, device=device) for a in arrays
        )
        self._features = torch.as_tensor(features, device=device)
        self._times = None if times is None else torch.as_tensor(times, device=device)

    def __getitem__(self, rows: Tensor | slice) -> Steps:
        concept_set, features = self._set[rows], self._features[rows].float()
        times = features.new_full((len(features), 3), UNKNOWN) if self._times is None else self._times[rows]
        codes = self._question[rows].long(), self._set_code[concept_set], self._members[concept_set]
        return Steps(*codes, features, self._correct[rows].long(), times)


class Dataset:
    """A log's windows, from which any batch is a few gathers."""

    def __init__(self, answers: Answers, windows: Windows, columns: Columns) -> None:
        self.columns, self.window, self.device, self.rows = (
            columns,
            windows.size,
            columns.device,
            len(answers),
        )
        self.windows = w = windows
        # The last window is empty, and fills a step of fixed size. The last row is for its padding to read.
        self.empty_window = len(w)
        self._first, self._length, self._fresh = (
            self.place(np.append(a, 0).astype(np.int64)) for a in (w.first, w.length, w.fresh)
        )
        self._answered = self.place(
            np.append(np.arange(self.rows, dtype=np.int32)[answers.answered], np.int32(0))
        )

    def place(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def assemble(self, windows: Tensor, capacity: int, longest: int) -> tuple[History, Tensor, Tensor]:
        """These windows' history, each token's row, and whether it is scored. Reads nothing on the host."""
        history = History.of_windows(self._length[windows], capacity, longest)
        window, position = windows[history.window], history.position
        rows = self._answered[self._first[window] + position].long()
        return history, rows, history.real & (position >= self._fresh[window])

    def assemble_exactly(self, windows: np.ndarray, grain: int = 1) -> tuple[History, Tensor, Tensor]:
        """`assemble`, at the least multiple of `grain` that fits. The scored tokens come as a list."""
        length, scored = self.windows.length[windows], self.windows.scored[windows]
        history, rows, _ = self.assemble(
            self.place(windows), -(-max(int(length.sum()), 1) // grain) * grain, max(int(length.max()), 1)
        )
        skipped = np.cumsum(length - scored)
        return history, rows, self.place(np.arange(scored.sum()) + np.repeat(skipped, scored))
