"""SAINT+ (Shin et al. 2021)."""

import torch
from torch import Tensor, nn

from goodfast.batching.batch import Steps
from goodfast.batching.history import History
from goodfast.data.sizes import Sizes
from goodfast.models.base import Backbone
from goodfast.nn.attention import Attention, PreNorm
from goodfast.nn.embeddings import Embedded, Embedding, response_table
from goodfast.nn.head import MLP, Head

LONGEST_ELAPSED = 300  # seconds
LONGEST_LAG = 1440  # minutes
LAG_BUCKETS = 7 + LONGEST_LAG // 10


def lag_bucket(seconds: Tensor) -> Tensor:
    """0 for an unknown lag. The other buckets begin at 0, 1, …, 5, 10, 20, …, 1440 minutes."""
    minutes = (seconds / 60).clamp(0, LONGEST_LAG).long()
    return (1 + minutes.clamp(max=5) + minutes // 10) * (seconds >= 0)


class EncoderAttention(Attention):
    """The decoder's attention over the encoded questions, up to and including each token's own."""

    def forward(self, x: Tensor, history: History, questions: Tensor) -> Tensor:  # type: ignore[override]
        return self.inclusive(x, questions, questions, history)


class Layer(nn.Module):
    """A pre-norm transformer layer. If it `decodes`, it also attends to the encoder's result."""

    def __init__(self, width: int, heads: int, inner: int, dropout: float, decodes: bool) -> None:
        super().__init__()
        self.own = PreNorm(Attention(width, heads, separate_queries=True), width, dropout)
        # The coming question reaches the decoder only through this attention. Both sides add the same
        # position embeddings, so queries that start as keys find that question from the first epoch.
        across = (
            EncoderAttention(width, heads, separate_queries=True).start_queries_as_keys() if decodes else None
        )
        self.across = None if across is None else PreNorm(across, width, dropout)
        self.feed_forward = PreNorm(MLP(width, inner, width, dropout=dropout), width, dropout)

    def forward(self, x: Tensor, history: History, questions: Tensor | None = None) -> Tensor:
        """[tokens, width] -> [tokens, width]. A decoder layer also takes the encoded `questions`."""
        x = self.own(x, history)
        return self.feed_forward(x if self.across is None else self.across(x, history, questions))


class SAINTPlus(Backbone):
    """SAINT+: a transformer whose encoder reads questions, and whose decoder reads answers and times.

    Args:
        d_model, heads, blocks, d_ff, dropout: the transformer's width, heads, depth, inner width and dropout.
    """

    def __init__(
        self,
        sizes: Sizes,
        own_head: bool,
        *,
        d_model: int = 64,
        heads: int = 8,
        blocks: int = 2,
        d_ff: int = 256,
        dropout: float = 0.1,
    ) -> None:
        super().__init__(sizes, own_head)
        self.d_model, self.d_state, self.dropout = d_model, 2 * d_model, dropout
        # These start at zero, so that a rarely seen question is represented by its concept, not by noise.
        self.question = Embedding(sizes.questions, d_model, std=0, ids="questions")
        self.concept = Embedding(sizes.concept_sets, d_model, ids="concept_sets")
        self.response = response_table(d_model)
        self.position = Embedding(sizes.window, d_model, blank_rows=0)
        self.start = nn.Parameter(torch.randn(d_model))
        self.elapsed = nn.Parameter(torch.randn(d_model)) if sizes.has_elapsed else None
        self.lag = Embedding(LAG_BUCKETS, d_model, std=0) if sizes.has_timestamps else None
        self.encoder, self.decoder = (
            nn.ModuleList(Layer(d_model, heads, d_ff, dropout, decodes) for _ in range(blocks))
            for decodes in (False, True)
        )
        self.after_encoder, self.after_decoder = nn.LayerNorm(d_model), nn.LayerNorm(d_model)
        if own_head:
            self.head = Head(d_model, dropout, hidden=())

    def embed(self, steps: Steps, history: History) -> Embedded:
        e = self.question(steps.question) + self.concept(steps.concept)
        return Embedded(e, e + self.response(steps.correct))

    def encode(self, steps: Steps, embedded: Embedded, history: History) -> tuple[Tensor, ...]:
        y = self.response(steps.correct)
        if self.elapsed is not None:
            y = torch.addcmul(y, (steps.elapsed[:, None] / LONGEST_ELAPSED).clamp(0, 1), self.elapsed)
        return (y if embedded.keep is None else y * embedded.keep,)

    def read(self, steps: Steps, embedded: Embedded, encoded: tuple[Tensor, ...], history: History) -> Tensor:
        if history.has_bundles:
            # The decoder meets each answer at the next token, so every answer needs a token that follows it.
            again, token = history.as_queries()
            repeated = Embedded(*(part.index_select(0, token) for part in embedded[:2]))
            return self.read(steps[token], repeated, encoded, again)[history.answered :]
        position = self.position(history.position)
        questions = embedded.question + position
        for layer in self.encoder:
            questions = layer(questions, history)
        questions = self.after_encoder(questions)

        h = torch.where(history.position[:, None] > 0, history.previous(encoded[0]), self.start) + position
        if self.lag is not None:
            h = h + self.lag(lag_bucket(steps.lag))
        for layer in self.decoder:
            h = layer(h, history, questions)
        return torch.cat([self.after_decoder(h), embedded.question], 1)

    def logits(self, state: Tensor, steps: Steps) -> Tensor:
        return self.head(state[:, : self.d_model])


BACKBONE = SAINTPlus
