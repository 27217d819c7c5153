"""How the tokens of one forward pass relate to the answers before them."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from goodfast.reference.spans import Spans

# What each layer computed for a window's earlier answers, so that a later pass need not encode them again.
Activations = dict[Hashable, tuple[Tensor, ...]]


@dataclass(frozen=True, eq=False)
class History:
    """Which earlier answers each token of a pass may see.

    The first `answered` tokens join the history. Any after them are queries, which no other token sees.
    The history's rows are those that an earlier pass left in `past`, then this pass's answered tokens. So
    training (all tokens answered), predicting unanswered rows, ranking candidates (none answered) and
    taking in one more answer are the same computation.

    A token of a bundle is predicted exactly as a query would be at the start of its bundle. Its answer is
    still encoded in its own place, under `answers`, for the tokens after the bundle to read.
    """

    spans: Spans  # the history rows that each token may see
    answered: int
    real: Tensor  # bool [tokens]: false on padding
    window: Tensor  # int64 [tokens]: which window a token belongs to
    first: Tensor  # int64 [windows]: each window's first answered token
    depth: int  # a bound on one window's answered tokens in this pass
    past: Activations | None = None  # only with a single window
    kept: Activations | None = None  # if given, receives the `past` for the next pass
    unbundled: Spans | None = None  # if there are bundles: the answered tokens' spans as if there were none
    # Lets a backbone's `read` leave tensors for its own `penalty`.
    scratch: Activations = field(default_factory=dict, init=False, repr=False)
    _cache: dict[str, Spans] = field(default_factory=dict, init=False, repr=False)

    @staticmethod
    def of_windows(lengths: Tensor, capacity: int, longest: int) -> "History":
        """Windows laid end to end, then padding up to `capacity`. Reads nothing on the host."""
        ends = lengths.cumsum(0)
        first, token = ends - lengths, torch.arange(capacity, dtype=torch.int32, device=lengths.device)
        real = token < ends[-1]
        # A token's window is the number of windows that end at or before it. Padding is given window 0.
        ended = lengths.new_zeros(capacity + 1).index_add_(0, ends, torch.ones_like(ends))
        window = ended[:-1].cumsum(0).mul_(real)
        start = torch.where(real, first.int().index_select(0, window), token)
        spans = Spans(start, token, token, longest, aligned=True)
        return History(spans, capacity, real, window, first, longest)

    def with_bundles(self, siblings: Tensor) -> "History":
        """Hide from each token the `siblings` [tokens] answers just before it, which were given with it."""
        old = self.spans
        stop = torch.maximum(old.stop - siblings.int(), old.start)
        unbundled = old[: self.answered] if self.has_queries else old
        return replace(self, spans=replace(old, stop=stop, at=stop), unbundled=unbundled)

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

    def as_queries(self) -> tuple["History", Tensor]:
        """A pass of the answers as if they had no bundles, then every token again as a query.

        Also gives the token of this pass that each token of the new one repeats.
        """
        every = torch.arange(self.tokens, device=self.real.device)
        again = self.answers.with_queries(self.window, self.position * self.real)
        return again, torch.cat([every[: self.answered], every])

    @property
    def tokens(self) -> int:
        """How many tokens the pass has, with padding and queries."""
        return self.real.shape[0]

    @property
    def has_queries(self) -> bool:
        """Whether any token is only predicted."""
        return self.answered < self.tokens

    @property
    def has_bundles(self) -> bool:
        """Whether some answers may have been given together."""
        return self.unbundled is not None

    @property
    def position(self) -> Tensor:
        """Each token's place in its window, from 0. All the tokens of a bundle have the first one's."""
        return self.spans.at - self.spans.start

    def window_sums(self, x: Tensor) -> Tensor:
        """The sum of x [tokens] over each window, leaving out padding."""
        return x.new_zeros(len(self.first)).index_add(0, self.window, x * self.real)

    @cached_property
    def lengths(self) -> Tensor:
        """Each window's answered tokens in this pass."""
        return self.answers.window_sums(self.answers.real.long())

    @cached_property
    def answers(self) -> "History":
        """The pass that encodes the answers: it has no queries, and each token sees all those before it."""
        if not self.has_queries and self.unbundled is None:
            return self
        n = self.answered
        spans = self.spans[:n] if self.unbundled is None else self.unbundled
        return History(spans, n, self.real[:n], self.window[:n], self.first, self.depth, self.past, self.kept)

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
        if self.has_queries or self.has_bundles:
            return self.spans, (k, v)
        if "inclusive" not in self._cache:
            self._cache["inclusive"] = replace(self.spans, stop=self.spans.stop + self.real)
        return self._cache["inclusive"], None

    def set_inclusive_stop(self, stop: Tensor) -> None:
        """Give `inclusive` the ends of its spans, if they are known already."""
        self._cache["inclusive"] = replace(self.spans, stop=stop)

    def previous(self, rows: Tensor) -> Tensor:
        """For each token, the last of the history's `rows` [rows, width] before it, or zeros."""
        stop = self.spans.stop
        return F.pad(rows, (0, 0, 1, 0)).index_select(0, stop * (stop > self.spans.start))

    def to_block(self, x: Tensor) -> Tensor:
        """Answered tokens [answered, ...] as [windows, depth, ...], with arbitrary values as padding."""
        if self._is_one_window:
            return x[None]
        token = self.first[:, None] + torch.arange(self.depth, device=x.device)
        return x.index_select(0, token.clamp(max=self.answered - 1).flatten()).unflatten(0, token.shape)

    def from_block(self, block: Tensor) -> Tensor:
        """The inverse of `to_block`."""
        if self._is_one_window:
            return block[0]
        answers = self.answers
        shift = torch.arange(len(self.first), device=block.device) * self.depth - self.first
        slot = torch.arange(self.answered, device=block.device) + shift.index_select(0, answers.window)
        slot *= answers.real
        return block.flatten(0, 1).index_select(0, slot)

    @property
    def _is_one_window(self) -> bool:
        """A live student's pass, whose tokens are a block already."""
        return self.first.shape[0] == 1 and self.depth == self.answered
