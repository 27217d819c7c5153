"""DTransformer (Yin et al. 2023)."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from goodfast.batching.batch import Batch, Steps
from goodfast.batching.history import History
from goodfast.data.sizes import Sizes
from goodfast.models.base import Backbone
from goodfast.models.recipe import Recipe
from goodfast.nn.attention import AddNorm, Block, GeluMLP, MonotonicAttention
from goodfast.nn.embeddings import Embedded, Rasch
from goodfast.ops import draws
from goodfast.ops.cpu import eager_cpu
from goodfast.ops.recompute import recomputed
from goodfast.ops.tiled_attention import monotonic_weights
from goodfast.ops.tiles import HIDDEN, Tiles, plan
from goodfast.reference.spans import Spans

LARGEST_GAIN = 5  # weights are scaled up until the largest is 1, but by no more than this
TEMPERATURE = 0.05  # of the contrastive loss


class AbsoluteDecayAttention(MonotonicAttention):
    """Monotonic attention whose rate of decay is θ = |γ|, where AKT has a softplus."""

    def __init__(self, width: int, heads: int, separate_queries: bool = False) -> None:
        super().__init__(width, heads, separate_queries)
        nn.init.xavier_uniform_(self.gamma[:, None])

    def decay(self) -> Tensor:
        return self.gamma.abs()


def _one_head(tiles: Tiles, scores: Tensor, v: Tensor, decay: Tensor) -> Tensor:
    """scores [tiles, k, prototypes] and v [tiles, k, width] -> [tiles, q, prototypes * width]."""
    alpha = monotonic_weights(scores.mT.contiguous()[:, :, None], tiles, decay[None])
    gain = alpha.max(-1, keepdim=True).values.clamp(min=1 / LARGEST_GAIN).reciprocal()
    found = (alpha.flatten(1, 2) @ v).unflatten(1, alpha.shape[1:3]) * gain
    return found.transpose(1, 2).flatten(2)


class Prototypes(nn.Module):
    """The second stage: learned queries that are the same at every step, each of which reads the history."""

    def __init__(self, count: int, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.empty(count, width).uniform_(-1, 1))
        self.attention, self.after_attention = (
            AbsoluteDecayAttention(width, heads, separate_queries=True),
            AddNorm(width, dropout),
        )

    def prepare(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Each answer's scores [answers, heads, prototypes] and values, which all later steps share."""
        q, k = self.attention.project(self.queries, keys)
        scores = torch.einsum("phw,nhw->nhp", q / q.shape[-1] ** 0.5, k)
        return scores.float(), self.attention.split(self.attention.value(values)).float()

    def forward(self, scores: Tensor, values: Tensor, spans: Spans) -> Tensor:
        """Each prototype's state at each query, from `prepare`'s results: [queries, prototypes, width]."""
        decay = self.attention.decay()
        # One head is weighed at a time. Its weights then fit a CPU's cache, and a GPU need not keep them.
        one_head = _one_head if eager_cpu(scores) else partial(recomputed, _one_head)

        def every_head(tiles: Tiles, scores: Tensor, v: Tensor) -> Tensor:
            heads = zip(scores.unbind(1), v.unbind(1), decay, strict=True)
            return torch.stack([one_head(tiles, *each) for each in heads], 1)

        with torch.autocast(scores.device.type, enabled=False):
            found = plan(spans, False).map(every_head, [], [scores, values])
        found = found.unflatten(2, (len(self.queries), -1)).transpose(1, 2).flatten(0, 1)
        z = self.after_attention(self.queries.repeat(len(spans), 1), self.attention.join(found))
        return z.unflatten(0, (len(spans), -1))


class DTransformer(Backbone):
    """DTransformer: learned prototypes diagnose the student, and a contrastive loss keeps them steady.

    Args:
        d_model, heads, dropout: the width, heads and dropout of every attention layer.
        blocks: 2 adds an encoder for the answers, and 3 one for the questions too.
        d_ff: the width of the head's first layer.
        prototypes: how many learned queries read the history.
        contrastive_weight: the weight of the contrastive loss. 0 turns it off.
    """

    recipe = Recipe(batch_size=64)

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
        prototypes: int = 16,
        contrastive_weight: float = 0.1,
    ) -> None:
        super().__init__(sizes, own_head)
        self.d_model, self.d_state, self.dropout = d_model, 2 * d_model, dropout
        self.contrastive_weight = contrastive_weight
        self.embedding = Rasch(sizes, d_model, varied_response=True)
        self.answers, self.questions = (
            Block(AbsoluteDecayAttention(d_model, heads), d_model, 0, dropout) if blocks >= fewest else None
            for fewest in (2, 3)
        )
        self.mastery, self.after_mastery = AbsoluteDecayAttention(d_model, heads), AddNorm(d_model, dropout)
        self.prototypes = Prototypes(prototypes, d_model, heads, dropout)
        if own_head:
            self.head = GeluMLP(self.d_state, d_ff, -(-d_ff // 2), 1, dropout=dropout)

    def embed(self, steps: Steps, history: History) -> Embedded:
        return self.embedding(steps)

    def encode(self, steps: Steps, embedded: Embedded, history: History) -> tuple[Tensor, ...]:
        e = embedded.question if self.questions is None else self.questions(embedded.question, history)
        x = embedded.remembered if self.answers is None else self.answers(embedded.remembered, history)
        return self.prototypes.prepare(e, self.after_mastery(e, self.mastery.inclusive(e, e, x, history)))

    def read(self, steps: Steps, embedded: Embedded, encoded: tuple[Tensor, ...], history: History) -> Tensor:
        z = self.prototypes(*encoded, history.spans)
        history.scratch[self] = (z,)
        weights = (embedded.question @ self.prototypes.queries.T).float().softmax(1)
        return torch.cat([(weights[:, :, None] * z).sum(1), embedded.question], 1)

    def logits(self, state: Tensor, steps: Steps) -> Tensor:
        return self.head(state)[:, 0]

    def penalty(self, batch: Batch, embedded: Embedded, state: Tensor) -> Tensor:
        """The L2 penalty on the difficulties, and the contrastive loss."""
        assert batch.share is not None
        each = 1e-3 * self.embedding.squared_difficulty(batch)
        if self.contrastive_weight:
            each = each + self.contrastive_weight * self._contrast(batch, embedded)
        return (each * batch.share).sum()

    def _contrast(self, batch: Batch, embedded: Embedded) -> Tensor:
        """Each token's loss for picking out its own second view from all windows' views at that step."""
        assert batch.share is not None
        history = batch.history
        views = history.scratch[self][0].mean(1), self._second_view(batch, embedded)
        own, others = (history.to_block(F.normalize(z.float(), dim=1)).transpose(0, 1) for z in views)
        step = torch.arange(history.depth, device=own.device)
        rival = history.to_block(batch.share > 0).T & (step[:, None] < history.lengths)
        with torch.autocast(own.device.type, enabled=False):
            similarity = torch.where(rival[:, None], own @ others.mT / TEMPERATURE, HIDDEN)
        return history.from_block(-similarity.log_softmax(2).diagonal(0, 1, 2).T)

    def _second_view(self, batch: Batch, embedded: Embedded) -> Tensor:
        """The mean prototype state after swapping some neighbours and flipping some answers."""
        history = batch.history
        swap, flip = draws.uniform(2, history.tokens, device=history.real.device) < self.dropout
        back = swap & (history.position > 0)
        back = back & ~back.roll(1)  # no step is in two pairs
        source = torch.arange(history.tokens, device=back.device) - back.long() + back.roll(-1).long()
        steps = batch.steps[source]
        steps.correct.bitwise_xor_(flip)
        keep = None if embedded.keep is None else embedded.keep.index_select(0, source)
        encoded = self.encode(steps, self.embedding(steps)._replace(keep=keep), history.answers)
        if batch.wanted is None:
            return self.prototypes(*encoded, history.spans).mean(1)
        z = self.prototypes(*encoded, history.spans[batch.wanted]).mean(1)
        return z.new_zeros(history.tokens, z.shape[1]).index_copy(0, batch.wanted, z)


BACKBONE = DTransformer
