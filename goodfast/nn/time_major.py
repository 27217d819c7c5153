"""Lays out packed answers for a recurrence that steps through all windows together."""

import torch
from torch import Tensor

from goodfast.batching.history import History
from goodfast.ops.cpu import eager_cpu


class TimeMajor:
    """Step t holds the t-th answer of each window that has one, with the longest windows first.

    On a CPU a window drops out when it ends. Elsewhere shapes must be fixed, so it goes on over other
    windows' answers, and those results are never read.
    """

    def __init__(self, history: History) -> None:
        self.history, n = history, history.answered
        step = torch.arange(history.depth, device=history.first.device)[:, None]
        order = history.lengths.argsort(descending=True, stable=True)
        self._rank = order.argsort()
        tokens = (history.first[order] + step).clamp(max=n - 1)
        if eager_cpu(tokens):
            unfinished = step < history.lengths[order]
            unfinished[:, 0] = True  # padding needs a row to read, even if every window is empty
            self._tokens, self._sizes = tokens[unfinished], unfinished.sum(1).tolist()
            starts = unfinished.sum(1).cumsum(0) - unfinished.sum(1)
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
        """Cut tensors of [answered, ...] into steps. Returns, for each step, its rows of each tensor."""
        if not self._sizes:
            return []
        return list(zip(*(c.index_select(0, self._tokens).split(self._sizes) for c in columns), strict=True))

    def join(self, steps: list[Tensor]) -> Tensor:
        """Put each step's result back in the order of the tokens, as [answered, ...]."""
        return torch.cat(steps).index_select(0, self._slots)

    def queries(self, earlier: int) -> dict[int, tuple[Tensor, Tensor]]:
        """Group the queries by how many of this pass's steps come before them.

        Args:
            earlier: how many answers earlier passes have already stepped through.

        Returns:
            For each number of steps, the queries' numbers and the rows of their windows within a step.
        """
        if not self.history.has_queries:
            return {}
        n = self.history.answered
        seen, order = (self.history.position[n:] - earlier).sort(stable=True)
        steps, counts = (t.tolist() for t in seen.unique_consecutive(return_counts=True))
        rows = self._rank[self.history.window[n:]][order]
        return dict(zip(steps, zip(order.split(counts), rows.split(counts), strict=True), strict=True))
