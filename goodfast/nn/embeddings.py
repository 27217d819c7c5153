"""Embeddings that several backbones share."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from goodfast.batching.batch import Batch, Steps
from goodfast.batching.history import History
from goodfast.data.sizes import Sizes
from goodfast.nn.sinusoids import time_embedding


class Embedded(NamedTuple):
    question: Tensor  # e_t [tokens, d_model], free of the answer
    answer: Tensor  # x_t [tokens, d_model], GOOD's target; junk on a query
    keep: Tensor | None = None  # [answered, 1]: a plug-in's gate on what each answer adds to the history

    @property
    def remembered(self) -> Tensor:
        """x_t as the history reads it."""
        return self.answer if self.keep is None else self.answer * self.keep


class Embedding(nn.Module):
    """An embedding whose row 0, for an absent or unseen id, starts at zero."""

    def __init__(self, rows: int, width: int, std: float = 1.0, blank_rows: int = 1) -> None:
        super().__init__()
        weight = torch.randn(rows, width) * std if std else torch.zeros(rows, width)
        weight[:blank_rows] = 0
        self.weight = nn.Parameter(weight)

    def forward(self, codes: Tensor) -> Tensor:
        # The gradient of index_select is one scatter-add, where nn.Embedding's sorts the codes first.
        return self.weight.index_select(0, codes.flatten()).unflatten(0, codes.shape)


def response_table(width: int) -> Embedding:
    """g_r: one row for a wrong answer, and one for a right one."""
    return Embedding(2, width, blank_rows=0)


class Sinusoids(nn.Module):
    """Fixed embeddings of each token's place in its window."""

    table: Tensor

    def __init__(self, window: int, width: int) -> None:
        super().__init__()
        self.register_buffer("table", time_embedding(torch.arange(window), width).float(), persistent=False)

    def forward(self, history: History) -> Tensor:
        return self.table.index_select(0, history.position)


class Rasch(nn.Module):
    """e = z_c + μ_q v_c and x = e + g_r. With `varied_response`, x gains μ_q f_r, as in AKT.

    With `vector`, μ_q has an entry for each component. With `bare_answer`, x starts from z_c, not from e.
    """

    def __init__(
        self, sizes: Sizes, width: int, varied_response: bool, vector: bool = False, bare_answer: bool = False
    ) -> None:
        super().__init__()
        self.bare_answer = bare_answer
        self.concept, self.variation = (
            Embedding(sizes.concept_sets, width),
            Embedding(sizes.concept_sets, width),
        )
        self.difficulty = Embedding(sizes.questions, width if vector else 1, std=0)
        self.response = response_table(width)
        self.response_variation = response_table(width) if varied_response else None

    def forward(self, steps: Steps) -> Embedded:
        mu, z = self.difficulty(steps.question), self.concept(steps.concept)
        e = torch.addcmul(z, mu, self.variation(steps.concept))
        x = (z if self.bare_answer else e) + self.response(steps.correct)
        if self.response_variation is not None:
            x = torch.addcmul(x, mu, self.response_variation(steps.correct))
        return Embedded(e, x)

    def squared_difficulty(self, batch: Batch) -> Tensor:
        """μ_q² for each token, and 0 on padding."""
        return self.difficulty(batch.steps.question)[:, 0].square() * batch.history.real
