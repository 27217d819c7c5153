"""Some of a batch's students, packed as a smaller batch, so that a pass over them costs only their share."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from goodfast.batching.history import History
from goodfast.good.denoiser import Conditioning
from goodfast.ops.cpu import eager_cpu
from goodfast.reference.spans import Spans

SPARE_ROOM = 1.5  # a subset of fixed size has room for this many times the tokens that it expects
GRAIN = 64  # oneDNN compiles a kernel for each new shape, so a CPU's subsets come in few sizes
FEWEST_SLOTS = 1024  # a GPU takes no longer over this many tokens than over fewer


class Subset:
    """The tokens of the chosen windows, in their order. There may be several choices, laid end to end.

    On a CPU it is just large enough. Elsewhere its size must not depend on the data, so it has spare room
    that is filled with padding. In the rare step where that is too little, the last tokens are left out.

    Attributes:
        tokens: each token's place in the whole batch.
        choice: the number of the choice that took it.
        history: the subset's own. Its `real` is false on the tokens that only fill it up.
    """

    def __init__(self, history: History, chosen: Tensor, shares: Sequence[float]) -> None:
        """`chosen` is bool [choices, windows]. `shares` are the parts of the tokens that each expects."""
        taken = (chosen.index_select(1, history.window) & history.real).flatten()
        if eager_cpu(taken):
            slots = _whole_grains(taken)
        else:
            percent = sum(min(math.ceil(100 * SPARE_ROOM * share), 100) for share in shares)
            slots = max(history.tokens * percent // 100 + 2 * history.depth, FEWEST_SLOTS)
        places = _true_first(taken)[:slots]
        self.tokens, self.choice = places % history.tokens, places // history.tokens
        real, place = taken[places], torch.arange(len(places), dtype=torch.int32, device=taken.device)

        def moved(old: Spans) -> Spans:
            reach = (
                torch.stack([old.start, old.stop, old.at]).index_select(1, self.tokens) - self.tokens.int()
            )
            start, stop, at = (reach * real + place).unbind()
            return Spans(start, stop, at, old.longest, old.aligned)

        lengths = (chosen * history.window_sums(history.real.long())).flatten()
        self.history = replace(
            history,
            spans=moved(history.spans),
            unbundled=None if history.unbundled is None else moved(history.unbundled),
            answered=len(places),
            real=real,
            window=history.window[self.tokens].add_(self.choice, alpha=len(history.first)),
            first=lengths.cumsum(0) - lengths,
        )

    def of(self, x: Tensor) -> Tensor:
        """The subset's rows of a tensor that has one for each token of the whole batch."""
        return x.index_select(0, self.tokens)

    def narrow(self, given: Conditioning, needed: Tensor) -> "Queries":
        """Drop most queries that are not `needed` [all tokens], if shapes may depend on the data."""
        real = self.history.real
        if eager_cpu(real):
            needed = self.of(needed) & real
            if len(kept := _true_first(needed)[: _whole_grains(needed)]) < len(real):
                kept = kept.sort().values
                return Queries(given.select(kept), self.tokens[kept], self.choice[kept], real[kept])
        return Queries(given, self.tokens, self.choice, real)


class Queries(NamedTuple):
    """The tokens of a `Subset` that the denoiser is run on."""

    given: Conditioning
    tokens: Tensor
    choice: Tensor
    real: Tensor


def _true_first(flags: Tensor) -> Tensor:
    """The places that are true, in order, and then the rest."""
    return flags.to(torch.uint8).argsort(descending=True, stable=True)


def _whole_grains(flags: Tensor) -> int:
    return max(-(-int(flags.sum()) // GRAIN), 1) * GRAIN
