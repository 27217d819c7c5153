"""Lays out packed answers for a recurrence that steps through all windows together."""

import torch
from torch import Tensor

from goodfast.batching.history import History
from goodfast.ops.cpu import eager_cpu


class TimeMajor:
    """Step t holds the t-th answer of each window that is still running, the longest windows first.

    On a CPU a window drops out when it ends. Elsewhere shapes are fixed, and it runs on over junk.
    """

    def __init__(self, history: History) -> None:
        self.history, n = history, history.answered
        step = torch.arange(history.depth, device=history.first.device)[:, None]
        order = history.lengths.argsort(descending=True, stable=True)
        self._rank = order.argsort()
        tokens = (history.first[order] + step).clamp(max=n - 1)
        if eager_cpu(tokens):
            running = step < history.lengths[order]
            running[:, 0] = True  # padding needs a row to read, even if every window is empty
            self._tokens, self._sizes = tokens[running], running.sum(1).tolist()
            starts = running.sum(1).cumsum(0) - running.sum(1)
        else:
            self._tokens, self._sizes = tokens.flatten(), [len(order)] * history.depth
            starts = step[:, 0] * len(order)
        window = history.window[:n]
        own_step = torch.arange(n, device=window.device) - history.first[window]
        self._slots = (starts[own_step * history.real[:n]] + self._rank[window]) * history.real[:n]

    def __len__(self) -> int:
        """The rows of all steps together."""
        return len(self._tokens)

    def split(self, *columns: Tensor) -> list[tuple[Tensor, ...]]:
        """For each step, its rows of these [answered, ...] tensors."""
        if not self._sizes:
            return []
        return list(zip(*(c.index_select(0, self._tokens).split(self._sizes) for c in columns), strict=True))

    def join(self, steps: list[Tensor]) -> Tensor:
        """Every step's rows, back in the order of the tokens."""
        return torch.cat(steps).index_select(0, self._slots)

    def queries(self, earlier: int) -> dict[int, tuple[Tensor, Tensor]]:
        """For each number of steps, the queries that come after just so many, and their windows' rows.

        `earlier` answers were stepped through by earlier passes.
        """
        if not self.history.has_queries:
            return {}
        n = self.history.answered
        seen, order = (self.history.position[n:] - earlier).sort(stable=True)
        steps, counts = (t.tolist() for t in seen.unique_consecutive(return_counts=True))
        rows = self._rank[self.history.window[n:]][order]
        return dict(zip(steps, zip(order.split(counts), rows.split(counts), strict=True), strict=True))
