"""sparseKT (Huang et al. 2023)."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from goodfast.data.sizes import Sizes
from goodfast.errors import ArgumentError, require_choice
from goodfast.models.backbones.simplekt import SimpleKT
from goodfast.nn.attention import Attention
from goodfast.ops.tiled_attention import attend
from goodfast.ops.tiles import HIDDEN, Tiles
from goodfast.reference.attention import Own
from goodfast.reference.spans import Spans

# Subtracted for each step back. It is finer than a float32 score, so it decides only between equal scores.
TIE_BREAK = 2**-40


def _ranking(scores: Tensor, tiles: Tiles) -> Tensor:
    """Keys are ranked by their scores, because weights that underflow would tie with hidden keys."""
    return torch.sub(scores.detach().double(), tiles.distance, alpha=TIE_BREAK)


def top_k_weights(scores: Tensor, tiles: Tiles, k: int) -> Tensor:
    """Keep each query's k largest weights and take their softmax. With k keys or fewer, change nothing."""
    scores = scores + tiles.mask
    chosen = _ranking(scores, tiles).topk(min(k, scores.shape[-1]), sorted=False).indices
    pi = scores.softmax(-1).gather(-1, chosen)
    kept = torch.where(tiles.visible.sum(-1, keepdim=True) > k, pi.softmax(-1), pi)
    return torch.zeros_like(scores).scatter_(-1, chosen, kept)


def threshold_weights(scores: Tensor, tiles: Tiles, threshold: float) -> Tensor:
    """Keep the fewest of each query's weights whose sum reaches the threshold, and take their softmax."""
    scores = scores + tiles.mask
    pi, order = scores.softmax(-1), _ranking(scores, tiles).argsort(descending=True)
    ranked = pi.detach().gather(-1, order)
    surplus = torch.where(ranked.cumsum(-1) - ranked < threshold, 0.0, HIDDEN)
    return (pi + surplus.scatter(-1, order, surplus) + tiles.mask).softmax(-1)


class SparseAttention(Attention):
    """Attention whose weights come from `weigh`, which is given each group of tiles and its scores."""

    def __init__(self, width: int, heads: int, weigh: Callable[[Tensor, Tiles], Tensor]) -> None:
        super().__init__(width, heads)
        self.weigh = weigh

    def attend(self, q: Tensor, k: Tensor, v: Tensor, spans: Spans, own: Own) -> Tensor:
        return attend(q, k, v, spans, own, self.weigh)


class SparseKT(SimpleKT):
    """sparseKT: simpleKT that attends to a few answers only.

    Args:
        d_model, heads, blocks, d_ff, dropout: the transformer's width, heads, depth, inner width and dropout.
        sparsity: "top_k" or "threshold", the rule that chooses the answers.
        top_k: how many answers that rule keeps.
        threshold: the share of the attention that the other rule keeps.
    """

    def __init__(
        self,
        sizes: Sizes,
        own_head: bool,
        *,
        d_model: int = 64,
        heads: int = 8,
        blocks: int = 2,
        d_ff: int = 1024,
        dropout: float = 0.1,
        sparsity: str = "top_k",
        top_k: int = 5,
        threshold: float = 0.8,
    ) -> None:
        rules = {
            "top_k": partial(top_k_weights, k=top_k),
            "threshold": partial(threshold_weights, threshold=threshold),
        }
        require_choice("sparsity", sparsity, rules)
        if top_k < 1 or not 0 < threshold <= 1:
            raise ArgumentError(
                f"sparsekt needs top_k of at least 1 and a threshold in (0, 1], not {top_k} and {threshold}."
            )
        self.weigh = rules[sparsity]
        super().__init__(
            sizes, own_head, d_model=d_model, heads=heads, blocks=blocks, d_ff=d_ff, dropout=dropout
        )

    def make_attention(self, heads: int) -> Attention:
        return SparseAttention(self.d_model, heads, self.weigh)


BACKBONE = SparseKT
