"""Some of a batch's students, packed as a smaller batch, so that a pass over them costs only their share."""

import math
from dataclasses import replace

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
    """The tokens of the chosen windows, in their order.

    On a CPU it is just large enough. Elsewhere its size must not depend on the data, so it has spare room
    that is filled with padding. In the rare step where that is too little, the last tokens are left out.

    Attributes:
        tokens: each token's place in the whole batch. No place comes twice.
        history: the subset's own. Its `real` is false on the tokens that only fill it up.
    """

    def __init__(self, history: History, chosen: Tensor, share: float) -> None:
        """`chosen` is bool [windows], and `share` is the part of the tokens that they hold on average."""
        taken = chosen[history.window] & history.real
        if eager_cpu(taken):
            slots = _whole_grains(taken)
        else:
            expected = history.tokens * math.ceil(100 * SPARE_ROOM * share) // 100
            slots = max(expected + 2 * history.depth, FEWEST_SLOTS)
        self.tokens = _true_first(taken)[:slots]
        real, place = taken[self.tokens], torch.arange(len(self.tokens), device=taken.device).int()
        moved_by = place - self.tokens.int()

        def moved(old: Spans) -> Spans:
            start, stop, at = (
                torch.where(real, rows[self.tokens] + moved_by, place)
                for rows in (old.start, old.stop, old.at)
            )
            return Spans(start, stop, at, old.longest, old.aligned)

        lengths = history.window_sums(taken.long())
        self.history = replace(
            history,
            spans=moved(history.spans),
            unbundled=None if history.unbundled is None else moved(history.unbundled),
            answered=len(self.tokens),
            real=real,
            window=history.window[self.tokens],
            first=lengths.cumsum(0) - lengths,
        )

    def of(self, x: Tensor) -> Tensor:
        """The subset's rows of a tensor that has one for each token of the whole batch."""
        return x.index_select(0, self.tokens)

    def narrow(self, given: Conditioning, needed: Tensor) -> tuple[Conditioning, Tensor, Tensor]:
        """Drop most queries that are not `needed` [all tokens], if shapes may depend on the data.

        Returns:
            The conditioning of the queries that are kept, their places in the whole batch, and whether each
            is real.
        """
        real = self.history.real
        if eager_cpu(real):
            needed = self.of(needed) & real
            if len(kept := _true_first(needed)[: _whole_grains(needed)]) < len(real):
                kept = kept.sort().values
                return given.select(kept), self.tokens[kept], real[kept]
        return given, self.tokens, real


def _true_first(flags: Tensor) -> Tensor:
    """The places that are true, in order, and then the rest."""
    return (~flags).to(torch.uint8).argsort(stable=True)


def _whole_grains(flags: Tensor) -> int:
    return max(-(-int(flags.sum()) // GRAIN), 1) * GRAIN
