"""How the tokens of one forward pass relate to the answers before them."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from goodfast.reference.spans import Spans

Memory = dict[Hashable, tuple[Tensor, ...]]


@dataclass(frozen=True, eq=False)
class History:
    """The first `answered` tokens join the history; any after them are queries that nothing else sees.

    History rows are those kept in `past` by an earlier pass, then this pass's answered tokens. So
    training (all tokens answered), unanswered rows, ranking candidates (none answered) and taking
    in one more answer are the same computation.
    """

    spans: Spans  # each token's earlier answers
    answered: int
    real: Tensor  # bool [tokens]: false on padding
    window: Tensor  # int64 [tokens]: which window a token belongs to
    first: Tensor  # int64 [windows]: each window's first answered token
    depth: int  # a bound on one window's answered tokens in this pass
    past: Memory | None = None  # only with a single window
    kept: Memory | None = None  # if given, receives the `past` for the next pass
    scratch: Memory = field(default_factory=dict, init=False, repr=False)  # from a model to its own penalty
    _cache: dict[str, Spans] = field(default_factory=dict, init=False, repr=False)

    @staticmethod
    def of_windows(lengths: Tensor, capacity: int, longest: int) -> "History":
        """Windows laid end to end, then padding up to `capacity`. Reads nothing on the host."""
        ends = lengths.cumsum(0)
        token = torch.arange(capacity, device=lengths.device)
        real = token < ends[-1]
        window = torch.where(real, torch.searchsorted(ends, token, right=True), 0)
        first = ends - lengths
        at = token.int()
        spans = Spans(torch.where(real, first[window].int(), at), at, at, longest, aligned=True)
        return History(spans, capacity, real, window, first, longest)

    def with_queries(self, window: Tensor, seen: Tensor) -> "History":
        """Append queries, each of which sees the first `seen` history rows of its `window`."""
        start = self.first[window].int()
        stop = start + seen.int()
        old = self.spans
        ends = (torch.cat(pair) for pair in ((old.start, start), (old.stop, stop), (old.at, stop)))
        return replace(
            self,
            spans=Spans(next(ends), next(ends), next(ends), old.longest),
            real=torch.cat([self.real, torch.ones_like(window, dtype=torch.bool)]),
            window=torch.cat([self.window, window]),
        )

    @property
    def tokens(self) -> int:
        return self.real.shape[0]

    @property
    def has_queries(self) -> bool:
        return self.answered < self.tokens

    @property
    def position(self) -> Tensor:
        """Each token's place in its window, from 0."""
        return self.spans.at - self.spans.start

    def window_sums(self, x: Tensor) -> Tensor:
        """[tokens] -> [windows], leaving out padding."""
        return x.new_zeros(len(self.first)).index_add(0, self.window, x * self.real)

    @cached_property
    def lengths(self) -> Tensor:
        """Each window's answered tokens in this pass."""
        return self.answers.window_sums(self.answers.real.long())

    @cached_property
    def answers(self) -> "History":
        """The same pass without its queries."""
        if not self.has_queries:
            return self
        n = self.answered
        return replace(self, spans=self.spans[:n], real=self.real[:n], window=self.window[:n])

    def rows(self, key: Hashable, *own: Tensor) -> tuple[Tensor, ...]:
        """The history's rows of these per-token tensors. `key` names them from one pass to the next."""
        rows = tuple(t[: self.answered] for t in own) if self.has_queries else own
        if self.past is not None:
            rows = (
                tuple(torch.cat(pair) for pair in zip(self.past[key], rows, strict=True))
                if self.answered
                else self.past[key]
            )
        if self.kept is not None:
            self.kept[key] = rows
        return rows

    def inclusive(self, k: Tensor, v: Tensor) -> tuple[Spans, tuple[Tensor, Tensor] | None]:
        """The spans and own keys with which each token sees itself as well as its history."""
        if self.has_queries:
            return self.spans, (k, v)
        if "inclusive" not in self._cache:
            self._cache["inclusive"] = replace(self.spans, stop=self.spans.stop + self.real)
        return self._cache["inclusive"], None

    def previous(self, rows: Tensor) -> Tensor:
        """For each token, the last of the history's `rows` [rows, width] before it, or zeros."""
        latest = rows.index_select(0, (self.spans.stop - 1).clamp(min=0))
        return torch.where((self.spans.stop > self.spans.start)[:, None], latest, 0)

    def to_block(self, x: Tensor) -> Tensor:
        """Answered tokens [answered, ...] as [windows, depth, ...]. Past a window's end lies junk."""
        token = self.first[:, None] + torch.arange(self.depth, device=x.device)
        return x.index_select(0, token.clamp(max=self.answered - 1).flatten()).unflatten(0, token.shape)

    def from_block(self, block: Tensor) -> Tensor:
        """The inverse of `to_block`."""
        n = self.answered
        step = torch.arange(n, device=block.device) - self.first[self.window[:n]]
        slot = self.window[:n] * self.depth + step * self.real[:n]
        return block.flatten(0, 1).index_select(0, slot)
