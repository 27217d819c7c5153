"""What the logistic baselines share: tables of weights, their fit, and counts of earlier answers."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from goodfast.batching.batch import Batch, Steps
from goodfast.batching.history import History
from goodfast.data.answers import Answers, Carry
from goodfast.data.sizes import Sizes
from goodfast.features.base import Features
from goodfast.features.scan import before
from goodfast.models.base import Backbone
from goodfast.models.regression import regress
from goodfast.nn.embeddings import Embedded


class Weights(nn.Module):
    """A row of weights for each code, and how sure of each the answers so far have made us."""

    precision: Tensor

    def __init__(self, rows: int, width: int, precision: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(rows, width))
        self.register_buffer("precision", torch.full((rows, width), precision))


class Term(NamedTuple):
    """Adds Σ_slots ⟨weights[code], values⟩ to the logit."""

    weights: Weights
    codes: Tensor  # [tokens, slots]
    values: Tensor  # [tokens, slots, width]

    def logit(self) -> Tensor:
        return (self.weights.weight[self.codes] * self.values).sum((1, 2))

    def design(self) -> sparse.csr_array:
        """The same sum as a matrix, with a column for each weight."""
        token, slot, column = self.values.nonzero(as_tuple=True)
        place = self.codes[token, slot] * self.values.shape[2] + column
        values, *at = (t.cpu().numpy() for t in (self.values[token, slot, column].double(), token, place))
        shape = len(self.codes), self.weights.weight.numel()
        return sparse.csr_array((values, tuple(a.astype(np.int32) for a in at)), shape)


def shared_term(weights: Weights, values: Tensor) -> Term:
    """One row of weights for every token's `values` [tokens, width]."""
    return Term(weights, values.new_zeros(len(values), 1, dtype=torch.long), values[:, None])


def question_term(weights: Weights, steps: Steps) -> Term:
    """−b_q, and nothing for an unseen question."""
    return Term(weights, steps.question[:, None], (steps.question > 0).float()[:, None, None])


def concept_term(weights: Weights, steps: Steps, counts: Tensor) -> Term:
    """For each of the token's concepts, its easiness and its weights on that slot's `counts`."""
    values = nn.functional.pad(counts.unflatten(1, (steps.concepts.shape[1], -1)), (1, 0), value=1.0)
    return Term(weights, steps.concepts, values * (steps.concepts > 0)[..., None])


class Logistic(Backbone):
    """A logit that is an intercept plus `terms`. All that it knows of the history is in its features."""

    neural = False

    def __init__(self, sizes: Sizes, own_head: bool) -> None:
        super().__init__(sizes, own_head)
        self.d_model, self.d_state, self.dropout = 1, 1, 0.0
        self.intercept = Weights(1, 1, precision=0.0)

    def terms(self, steps: Steps) -> list[Term]:
        raise NotImplementedError

    def offset(self, steps: Steps) -> Tensor:
        """The part of the logit that has no weight to learn."""
        return steps.features.new_zeros(len(steps))

    def _all_terms(self, steps: Steps) -> list[Term]:
        return [shared_term(self.intercept, steps.features.new_ones(len(steps), 1)), *self.terms(steps)]

    def embed(self, steps: Steps, history: History) -> Embedded:
        nothing = steps.features.new_zeros(len(steps), 1)
        return Embedded(nothing, nothing)

    def read(self, steps: Steps, embedded: Embedded, encoded: tuple[Tensor, ...], history: History) -> Tensor:
        return sum((term.logit() for term in self._all_terms(steps)), self.offset(steps))[:, None]

    def logits(self, state: Tensor, steps: Steps) -> Tensor:
        return state[:, 0]

    def solve(self, batches: Iterable[Batch]) -> None:
        blocks, correct, offset = [], [], []
        for batch in batches:
            steps = batch.steps if batch.wanted is None else batch.steps[batch.wanted]
            terms = self._all_terms(steps)
            blocks.append(sparse.hstack([term.design() for term in terms], format="csr"))
            correct.append(steps.correct)
            offset.append(self.offset(steps))
        design = sparse.vstack(blocks, format="csr")
        del blocks
        update([term.weights for term in terms], design, _flat(correct), _flat(offset))


def _flat(tensors: Iterable[Tensor]) -> np.ndarray:
    return torch.cat([tensor.detach().flatten().cpu() for tensor in tensors]).double().numpy()


@torch.no_grad()
def update(tables: list[Weights], design: sparse.csr_array, correct: np.ndarray, offset: np.ndarray) -> None:
    """Fit the tables, whose weights are the design's columns. What they hold is the prior, so it is kept."""
    weights: list[Tensor] = [table.weight for table in tables]
    precisions = [table.precision for table in tables]
    fitted = regress(design, correct, offset, _flat(weights), _flat(precisions))
    for tensors, values in zip((weights, precisions), fitted, strict=True):
        parts = torch.from_numpy(values).split([tensor.numel() for tensor in tensors])
        for tensor, part in zip(tensors, parts, strict=True):
            tensor.copy_(part.view_as(tensor))


def counts(
    answers: Answers, rows: np.ndarray | slice, code: np.ndarray | int, carry: Carry | None, name: str
) -> np.ndarray:
    """[rows, 2]: the student's wins and attempts under each `code`, strictly before each of `rows`."""
    key = answers.student[rows].astype(np.int64) << 32 | code
    inputs = np.stack([answers.correct[rows], np.ones(len(key))])
    own = None if carry is None else carry.setdefault(name, {})
    return before(key, answers.answered[rows], inputs, np.ones(2), own).T


class ConceptCounts(Features):
    """ψ(wins) and ψ(attempts) on each of the row's concepts, slot by slot, where ψ(n) = ln(1 + n)."""

    def of(self, answers: Answers, carry: Carry | None = None) -> np.ndarray:
        concepts = answers.concepts
        rows, slots = np.nonzero(concepts)
        found = self.count(answers, rows, concepts[rows, slots], carry)
        result = np.zeros((*concepts.shape, found.shape[1]), np.float32)
        result[rows, slots] = np.log1p(found)
        return result.reshape(len(answers), concepts.shape[1] * found.shape[1])

    def count(
        self, answers: Answers, rows: np.ndarray, concept: np.ndarray, carry: Carry | None
    ) -> np.ndarray:
        """[pairs, counts] for each pair of a row and one of its concepts."""
        return counts(answers, rows, concept, carry, "concept counts")
