"""Live students' tokens as rows of one NumPy matrix, which is cheap to store, cut and join."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from goodfast.batching.batch import Batch, Steps
from goodfast.batching.history import Activations, History
from goodfast.batching.step_columns import step_columns
from goodfast.data.answers import Answers
from goodfast.reference.spans import Spans

NO_TOKENS = np.zeros((0, 0), np.float32)


class LiveTokens:
    """A float32 row for each of some live answers and queries. Codes are exact in it, up to 2**24.

    Column 0 counts the row's earlier siblings in its bundle. The fields of `Steps` follow, with `concepts`
    last, so that rows with different numbers of concepts can be joined by adding zeros.

    Args:
        answers: the new rows.
        features: what the model's `Features.of` gives for them.
        concept_features: what its `Features.of_concepts` gives for them.
    """

    def __init__(self, answers: Answers, features: np.ndarray, concept_features: np.ndarray) -> None:
        slots, rows = answers.concepts.shape[1], len(answers)
        if concept_features.shape[1]:
            by_slot = np.zeros((rows, slots, concept_features.shape[1]), np.float32)
            by_slot[answers.concepts > 0] = concept_features
            features = np.concatenate([features, by_slot.reshape(rows, -1)], 1)
        columns = step_columns(answers, features)
        self._layout: list[tuple[str, int | slice, type]] = []
        width = 1 + sum(column.size // rows for column in columns.values())
        self._matrix, at = np.empty((rows, width + slots), np.float32), 1
        self._matrix[:, 0] = 0 if answers.siblings is None else answers.siblings
        for name, column in columns.items():
            place = at if column.ndim == 1 else slice(at, at + column.shape[1])
            self._matrix[:, place] = column
            self._layout.append((name, place, np.float32 if column.dtype.kind == "f" else np.int64))
            at += column.size // rows
        self._matrix[:, width:] = answers.vocabulary.for_model[0][answers.concept_set, :slots]
        self._layout.append(("concepts", slice(width, None), np.int64))
        # Features for each concept have all the slots, so then the concepts must have them all too.
        needed = answers.vocabulary.set_sizes.take(answers.concept_set)
        self._widths = (width + np.maximum(needed, slots if concept_features.shape[1] else 1)).tolist()

    def rows(self, start: int, stop: int) -> np.ndarray:
        """A view of these rows, with no more concept slots than they need."""
        return self._matrix[start:stop, : max(self._widths[start:stop], default=0)]

    def batch(
        self,
        windows: Sequence[np.ndarray],
        queries: Sequence[np.ndarray],
        device: torch.device,
        longest: int,
        encoded: int = 0,
        past: Activations | None = None,
        kept: Activations | None = None,
    ) -> Batch:
        """One pass in which each student's queries come after that student's window.

        Args:
            windows: each student's rows of history.
            queries: each student's rows to predict.
            device: where the batch goes. No copy to it waits for the device.
            longest: the model's window size.
            encoded: for a single student, how many of the window's first rows `past` already holds.
            past: see `History`.
            kept: see `History`.
        """

        def place(array: np.ndarray) -> Tensor:
            tensor = torch.from_numpy(array)
            return tensor if device.type == "cpu" else tensor.to(device, non_blocking=True)

        windows = [window[encoded:] for window in windows] if encoded else windows
        if past is None and not any(map(len, windows)):
            # A model needs at least one row of history to gather from. No query sees this one.
            windows, queries = [*windows, next(filter(len, queries))[:1]], [*queries, NO_TOKENS]
        matrix = join_tokens([*windows, *queries])
        steps = Steps(**{name: place(matrix[:, at].astype(dtype)) for name, at, dtype in self._layout})

        lengths = [len(window) for window in windows]
        answered, ends = sum(lengths), np.array(lengths).cumsum()
        first, token = ends - lengths, np.arange(len(matrix))
        window = np.array([*range(len(lengths))] * 2).repeat(lengths + [len(asked) for asked in queries])
        start = place(first.take(window).astype(np.int32))
        # An answer sees the rows before itself, and a query all of its window.
        stop = place(np.add(np.minimum(token, ends.take(window)), encoded, dtype=np.int32))
        real = place(token >= 0)
        spans = Spans(start, stop, stop, longest)
        history = History(spans, answered, real, place(window), place(first), max(lengths), past, kept)
        if matrix[:, 0].any():
            history = history.with_bundles(place(matrix[:, 0].astype(np.int32)))
        return Batch(steps, history, place(token[answered:]))


def join_tokens(parts: Sequence[np.ndarray]) -> np.ndarray:
    """A new matrix of these rows, end to end. The narrower parts get empty concept slots."""
    joined, at = np.zeros((sum(map(len, parts)), max(part.shape[1] for part in parts)), np.float32), 0
    for part in parts:
        rows, width = part.shape
        joined[at : at + rows, :width] = part
        at += rows
    return joined
