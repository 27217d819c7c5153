"""DisKT (Zhou et al. 2025), with both of its softmaxes masked."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from goodfast.batching.batch import Batch, Steps
from goodfast.batching.history import History
from goodfast.data.answers import Answers
from goodfast.data.sizes import Sizes
from goodfast.features.base import Features
from goodfast.features.scan import Scan
from goodfast.models.backbones.simplekt import SimpleKT
from goodfast.nn.attention import AddNorm, GeluMLP
from goodfast.nn.embeddings import Embedded
from goodfast.ops.tiled_attention import attend
from goodfast.ops.tiles import Tiles

MEAN_DRAW = 0.505  # the mean of the authors' random factor max(U, 0.1), which it replaces
FIRST_BAR = 0.2  # stands in for the student's mean plausibility before their first answer
ROUNDING = 1e-7  # a run of equal values equals its own mean, and must not fall below it by rounding


class ImplausibleAnswers(Features):
    """For each token, whether a wrong answer would look like a slip, and a right one like a guess.

    An answer's plausibility is its frequency on that concept among the training students. It is flagged
    if it falls below the mean plausibility of the student's earlier answers.
    """

    id_tables: ClassVar = {"counts": "concept_sets"}

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        # The training students' wrong and right answers on each concept.
        self.counts = np.zeros((sizes.concept_sets, 2), np.int64)

    def tables(self) -> dict[str, np.ndarray]:
        return {"counts": self.counts.copy()}

    def load_tables(self, tables: Mapping[str, np.ndarray]) -> None:
        self.counts = tables["counts"].copy()

    def learn(self, answers: Answers, new: np.ndarray) -> None:
        pairs = 2 * self._concept(answers)[new] + answers.correct[new]
        self.counts += np.bincount(pairs, minlength=self.counts.size).reshape(-1, 2)

    def of(self, answers: Answers) -> np.ndarray:
        counts = self.counts
        own = counts[self._concept(answers)]
        own = np.where(own.any(1, keepdims=True), own, counts.sum(0))
        plausibility = MEAN_DRAW * own / own.sum(1, keepdims=True).clip(min=1)
        given = np.where(answers.correct == 1, plausibility[:, 1], plausibility[:, 0])
        inputs = np.stack([given, np.ones_like(given)])
        total, count = Scan(answers).before("plausibility", inputs, np.ones(2))
        bar = np.where(count > 0, total / count.clip(min=1), FIRST_BAR)
        return (plausibility < bar[:, None] - ROUNDING).astype(np.float16)

    @staticmethod
    def _concept(answers: Answers) -> np.ndarray:
        return answers.vocabulary.for_model[1][answers.concept_set]


class DisKT(SimpleKT):
    """DisKT: simpleKT with right and wrong answers kept apart, and suspected guesses played down.

    Args:
        d_model, heads, blocks, d_ff, dropout: the transformer's width, heads, depth, inner width and dropout.
    """

    features = ImplausibleAnswers
    varied_response = True
    state_parts = 3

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
    ) -> None:
        super().__init__(
            sizes, own_head, d_model=d_model, heads=heads, blocks=blocks, d_ff=d_ff, dropout=dropout
        )
        self.heads, self.has_questions = heads, sizes.has_questions
        self.placeholder = nn.Parameter(torch.randn(d_model))
        self.shared = GeluMLP(d_model, 2 * d_model, d_model, dropout=dropout)
        self.after_shared = AddNorm(d_model, dropout)

    def encode(self, steps: Steps, embedded: Embedded, history: History) -> tuple[Tensor, ...]:
        """simpleKT's values, the right-only and wrong-only histories, and whether each answer is trusted."""
        correct = steps.correct[:, None]
        on_side = torch.stack([correct == 1, correct == 0], 1)
        x = torch.where(on_side, embedded.answer[:, None], self.placeholder)
        x = (x if embedded.keep is None else x * embedded.keep[:, None]).flatten(0, 1)
        y = self._split(self.after_shared(x, self.shared(x)))
        # Both histories share their weights, so they are one value of twice the width.
        sides = torch.cat(y.unflatten(0, (-1, 2)).unbind(1), 2)
        trusted = 1 - steps.features.gather(1, correct)[:, 0]
        return *super().encode(steps, embedded, history), sides, trusted

    def read(self, steps: Steps, embedded: Embedded, encoded: tuple[Tensor, ...], history: History) -> Tensor:
        values, sides, trusted = encoded

        def weigh(scores: Tensor, tiles: Tiles) -> Tensor:
            pi = (scores + tiles.mask).softmax(-1)
            return torch.addcmul(tiles.mask, pi, trusted[tiles.keys][:, None, None]).softmax(-1)

        a = self.retrieve(embedded, values, history)
        q = self._split(a)
        both = attend(q, history.rows(self, q)[0], sides, history.spans, None, weigh)
        right, wrong = (side.flatten(1)[:, : self.d_model] for side in both.chunk(2, 2))
        tables = self.embedding
        difficulty = (
            tables.difficulty(steps.question) if self.has_questions else tables.concept(steps.concept)
        )
        return torch.cat([a - right - wrong - difficulty, embedded.question, right - wrong], 1)

    def penalty(self, batch: Batch, embedded: Embedded, state: Tensor) -> Tensor:
        """The paper's loss, which pulls the right-only and wrong-only histories together."""
        assert batch.share is not None
        squares = batch.history.window_sums((embedded.answer - self.placeholder).square().sum(1))
        # The floor keeps an empty window's gradient finite.
        return 1e-3 * (batch.history.window_sums(batch.share) * squares.clamp(min=1e-12).sqrt()).sum()

    def _split(self, x: Tensor) -> Tensor:
        return F.pad(x, (0, -self.d_model % self.heads)).unflatten(1, (self.heads, -1))


BACKBONE = DisKT
