"""A log on a device, from which any batch is a few gathers."""

import numpy as np
import torch
from torch import Tensor

from goodfast.batching.batch import Steps
from goodfast.batching.history import History
from goodfast.batching.step_columns import step_columns
from goodfast.batching.windows import Windows
from goodfast.data.answers import Answers, ranges
from goodfast.ops.cpu import eager_cpu


class Columns:
    """Each row's part of `Steps`, in small dtypes. Concepts are not padded until a batch is gathered.

    Args:
        answers: the rows.
        features: what the model's `Features.of` gives for them.
        concept_features: what its `Features.of_concepts` gives for them.
        device: where the columns are kept.
        question_features: what its `Features.of_questions` gives for them.
    """

    def __init__(
        self,
        answers: Answers,
        features: np.ndarray,
        concept_features: np.ndarray,
        device: torch.device,
        question_features: np.ndarray | None = None,
    ) -> None:
        self.device, vocabulary = device, answers.vocabulary
        self._columns = {name: self.place(values) for name, values in step_columns(answers, features).items()}
        self._set, self._set_sizes = self.place(answers.concept_set), self.place(vocabulary.set_sizes)
        sizes = vocabulary.set_sizes.take(answers.concept_set)
        self.most_concepts = int(sizes.max(initial=1))
        self._members = self.place(vocabulary.for_model[0][:, : self.most_concepts]).long()
        self._concept_features = self._question_features = None
        if question_features is not None:
            self._question_features, self._question = map(self.place, (question_features, answers.question))
        if width := concept_features.shape[1]:
            # Row 0 is zeros, for the slots that a token does not fill.
            padded = np.concatenate([np.zeros((1, width), np.float32), concept_features])
            self._concept_features, self._first_pair = (
                self.place(padded),
                self.place(1 + sizes.cumsum() - sizes),
            )

    def place(self, array: np.ndarray) -> Tensor:
        """`array` on the device."""
        return torch.as_tensor(array, device=self.device)

    def __getitem__(self, rows: Tensor | slice) -> Steps:
        def of_rows(column: Tensor) -> Tensor:
            return column[rows] if isinstance(rows, slice) else column.index_select(0, rows)

        concept_set, slots = of_rows(self._set), self.most_concepts
        # A CUDA graph needs one shape, so only on a CPU is a batch no wider than its own widest row.
        if slots > 1 and len(concept_set) and eager_cpu(concept_set):
            slots = max(int(self._set_sizes.index_select(0, concept_set).max()), 1)
        columns = {
            name: of_rows(column).to(torch.float32 if column.is_floating_point() else torch.int64)
            for name, column in self._columns.items()
        }
        if self._question_features is not None:
            numbers = self._question_features.index_select(0, of_rows(self._question))
            columns["features"] = torch.cat([columns["features"], numbers], 1)
        if self._concept_features is not None:
            slot = torch.arange(slots, device=self.device)
            pair = (of_rows(self._first_pair)[:, None] + slot) * (slot < self._set_sizes[concept_set, None])
            columns["features"] = torch.cat([columns["features"], self._concept_features[pair].flatten(1)], 1)
        return Steps(concepts=self._members[:, :slots].index_select(0, concept_set), **columns)


class Dataset:
    """A log's windows and columns, on one device.

    Attributes:
        rows: how many rows the log has.
        window: the most answers that a window holds.
        empty_window: the number of an extra window with no answers, which fills up a step of fixed size.
    """

    def __init__(self, answers: Answers, windows: Windows, columns: Columns) -> None:
        self.windows, self.columns, self.place = windows, columns, columns.place
        self.rows, self.window, self.device = len(answers), windows.size, columns.device
        self.empty_window = len(windows)

        def with_spare(values: np.ndarray, dtype: type) -> Tensor:
            """The spare entry at the end is for the empty window, and for padding to read."""
            return self.place(np.concatenate([values, np.zeros(1, values.dtype)], dtype=dtype))

        self._first, self._length, self._fresh = (
            with_spare(values, np.int64) for values in (windows.first, windows.length, windows.fresh)
        )
        self._row = with_spare(np.flatnonzero(answers.answered), np.int32)
        self._is_scored = with_spare(windows.is_scored, bool)
        self._siblings = None if answers.siblings is None else self.place(answers.siblings)

    @property
    def has_bundles(self) -> bool:
        """Whether some answers were given together."""
        return self._siblings is not None

    def assemble(self, windows: Tensor, capacity: int, longest: int) -> tuple[History, Tensor, Tensor]:
        """Lay some windows end to end, without reading anything on the host.

        Args:
            windows: their numbers.
            capacity: how many tokens the batch has. Those that the windows do not fill are padding.
            longest: a bound on the length of each of these windows.

        Returns:
            The history, each token's row, and whether each token is scored.
        """
        history, rows, answer = self._lay_out(windows, capacity, longest)
        fresh = self._fresh[windows].index_select(0, history.window)
        is_fresh = history.real & (history.answers.position >= fresh)
        return history, rows, is_fresh & self._is_scored.index_select(0, answer)

    def _lay_out(self, windows: Tensor, capacity: int, longest: int) -> tuple[History, Tensor, Tensor]:
        """The history, and each token's row and answer."""
        history = History.of_windows(self._length[windows], capacity, longest)
        answer = self._first[windows].index_select(0, history.window) + history.position
        rows = self._row.index_select(0, answer).long()
        if self._siblings is not None:
            history = history.with_bundles(self._siblings.index_select(0, rows))
        return history, rows, answer

    def assemble_exactly(self, windows: np.ndarray, grain: int = 1) -> tuple[History, Tensor, Tensor]:
        """`assemble`, at the least multiple of `grain` tokens that fits. It lists the scored tokens."""
        first, length = self.windows.first[windows], self.windows.length[windows]
        capacity = -(-max(int(length.sum()), 1) // grain) * grain
        history, rows, _ = self._lay_out(self.place(windows), capacity, max(int(length.max()), 1))
        # The list is made on the host, since its length could not be read from a GPU without waiting.
        fresh = np.minimum(self.windows.fresh[windows], length)
        tokens = ranges(length.cumsum() - length + fresh, length - fresh)
        if len(tokens) > self.windows.scored[windows].sum():
            tokens = tokens[self.windows.is_scored[ranges(first + fresh, length - fresh)]]
        return history, rows, self.place(tokens)
