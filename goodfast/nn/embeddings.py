"""Embeddings that several backbones share."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from goodfast.batching.batch import Batch, Steps
from goodfast.batching.history import History
from goodfast.data.sizes import Sizes
from goodfast.nn.sinusoids import time_embedding
from goodfast.ops.cpu import eager_cpu


class Embedded(NamedTuple):
    """The embeddings of a pass's tokens."""

    question: Tensor  # e_t [tokens, d_model], free of the answer
    answer: Tensor  # x_t [tokens, d_model], GOOD's target; meaningless for a query
    keep: Tensor | None = None  # [answered, 1]: a plug-in's gate on what each answer adds to the history

    @property
    def remembered(self) -> Tensor:
        """x_t as later tokens read it, which is after a plug-in's gate."""
        return self.answer if self.keep is None else self.answer * self.keep


class Embedding(nn.Module):
    """A learned vector for each code.

    Args:
        rows, width: the table's size.
        std: the spread of the starting weights.
        blank_rows: this many rows start at zero. By default that is row 0, for an absent or unseen id.
        ids: if the codes stand for a log's ids, the field of `Sizes` that counts those.
    """

    def __init__(
        self, rows: int, width: int, std: float = 1.0, blank_rows: int = 1, ids: str | None = None
    ) -> None:
        super().__init__()
        self.ids = ids
        weight = torch.randn(rows, width) * std if std else torch.zeros(rows, width)
        weight[:blank_rows] = 0
        self.weight = nn.Parameter(weight)

    def forward(self, codes: Tensor) -> Tensor:
        """Codes of any shape -> [..., width]."""
        # The gradient of index_select is one scatter-add, where nn.Embedding's sorts the codes first.
        return self.weight.index_select(0, codes.flatten()).unflatten(0, codes.shape)

    def weighted_sum(self, codes: Tensor, weights: Tensor) -> Tensor:
        """Σ weights × the codes' rows, for [tokens, slots] of each. An empty slot has weight 0."""
        if not (torch.is_grad_enabled() and self.weight.requires_grad):
            return F.embedding_bag(codes, self.weight, mode="sum", per_sample_weights=weights)
        if codes.shape[1] == 1 or not eager_cpu(codes):
            return (self(codes) * weights[:, :, None]).sum(1)
        token, slot = weights.nonzero(as_tuple=True)
        rows = self(codes[token, slot]) * weights[token, slot, None]
        return rows.new_zeros(len(codes), rows.shape[1]).index_add_(0, token, rows)


def id_tables(module: nn.Module) -> dict[str, str]:
    """The name of each `Embedding` weight in `module` whose codes are ids, with that embedding's `ids`."""
    layers = module.named_modules()
    return {
        f"{name}.weight": layer.ids for name, layer in layers if isinstance(layer, Embedding) and layer.ids
    }


def response_table(width: int) -> Embedding:
    """The response embedding g_r, with one row for a wrong answer and one for a right one."""
    return Embedding(2, width, blank_rows=0)


class Sinusoids(nn.Module):
    """Fixed embeddings of each token's place in its window."""

    table: Tensor

    def __init__(self, window: int, width: int) -> None:
        super().__init__()
        self.register_buffer("table", time_embedding(torch.arange(window), width).float(), persistent=False)

    def forward(self, history: History) -> Tensor:
        """[tokens, width]."""
        return self.table.index_select(0, history.position)


class Rasch(nn.Module):
    """AKT's Rasch embeddings: e = z_c + μ_q v_c for a question, and x = e + g_r for an answer.

    z_c and v_c are the concept's vector and its variation, μ_q is the question's difficulty, and g_r is the
    response embedding.

    Args:
        varied_response: add μ_q f_r to x, where f_r is a second response embedding, as AKT does.
        vector_difficulty: make μ_q a vector instead of a number, as simpleKT does.
        answer_from_concept: make x = z_c + g_r, without the question's part, as simpleKT does.
    """

    def __init__(
        self,
        sizes: Sizes,
        width: int,
        varied_response: bool,
        vector_difficulty: bool = False,
        answer_from_concept: bool = False,
    ) -> None:
        super().__init__()
        self.answer_from_concept = answer_from_concept
        self.concept = Embedding(sizes.concept_sets, width, ids="concept_sets")
        self.variation = Embedding(sizes.concept_sets, width, ids="concept_sets")
        self.difficulty = Embedding(
            sizes.questions, width if vector_difficulty else 1, std=0, ids="questions"
        )
        self.response = response_table(width)
        self.response_variation = response_table(width) if varied_response else None

    def forward(self, steps: Steps) -> Embedded:
        """Each token's question and answer embeddings."""
        mu, z = self.difficulty(steps.question), self.concept(steps.concept)
        e = torch.addcmul(z, mu, self.variation(steps.concept))
        x = (z if self.answer_from_concept else e) + self.response(steps.correct)
        if self.response_variation is not None:
            x = torch.addcmul(x, mu, self.response_variation(steps.correct))
        return Embedded(e, x)

    def squared_difficulty(self, batch: Batch) -> Tensor:
        """μ_q² for each token, and 0 on padding."""
        return self.difficulty(batch.steps.question)[:, 0].square() * batch.history.real
