"""What the logistic baselines share: tables of weights, their fit, and counts of earlier answers."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from goodfast.batching.batch import Batch, Steps
from goodfast.batching.history import History
from goodfast.data.answers import Answers
from goodfast.data.sizes import Sizes
from goodfast.errors import ArgumentError
from goodfast.features.base import Features
from goodfast.features.scan import Scan
from goodfast.models.base import Backbone
from goodfast.models.regression import regress
from goodfast.nn.embeddings import Embedded


class Coefficients(nn.Module):
    """A row of regression weights for each code, and each weight's precision given the answers so far.

    `precision` starts as the prior's, which is the penalty. `ids` says which ids the codes stand for, if any.
    """

    precision: Tensor

    def __init__(self, rows: int, width: int, precision: float = 1.0, ids: str | None = None) -> None:
        super().__init__()
        self.ids = ids
        self.weight = nn.Parameter(torch.zeros(rows, width))
        self.register_buffer("precision", torch.full((rows, width), precision))


class Term(NamedTuple):
    """A part of the logit: the sum, over a token's slots, of its values times the weights for its code."""

    weights: Coefficients
    codes: Tensor  # [tokens, slots]
    values: Tensor  # [tokens, slots, width]

    def logit(self) -> Tensor:
        """[tokens]: the term's value."""
        return (self.weights.weight[self.codes] * self.values).sum((1, 2))

    def design(self) -> sparse.csr_array:
        """The same sum as a matrix, with a column for each weight."""
        token, slot, column = self.values.nonzero(as_tuple=True)
        place = self.codes[token, slot] * self.values.shape[2] + column
        values, *at = (t.cpu().numpy() for t in (self.values[token, slot, column].double(), token, place))
        shape = len(self.codes), self.weights.weight.numel()
        return sparse.csr_array((values, tuple(a.astype(np.int32) for a in at)), shape)


def shared_term(weights: Coefficients, values: Tensor) -> Term:
    """One row of weights for every token's `values` [tokens, width]."""
    return Term(weights, values.new_zeros(len(values), 1, dtype=torch.long), values[:, None])


def question_term(weights: Coefficients, steps: Steps) -> Term:
    """The question's easiness, which is minus its difficulty. An unseen question adds nothing."""
    return Term(weights, steps.question[:, None], (steps.question > 0).float()[:, None, None])


def concept_term(weights: Coefficients, steps: Steps, counts: Tensor) -> Term:
    """For each of the token's concepts, its easiness plus its weights times that concept's `counts`."""
    values = nn.functional.pad(counts.unflatten(1, (steps.concepts.shape[1], -1)), (1, 0), value=1.0)
    return Term(weights, steps.concepts, values * (steps.concepts > 0)[..., None])


class Logistic(Backbone):
    """A logit that is an intercept plus `terms`. All that it knows of the history is in its features.

    Fitting minimises the summed cross-entropy plus `penalty` / 2 times the sum of the squared weights.
    """

    neural = False

    def __init__(self, sizes: Sizes, own_head: bool, penalty: float = 1.0) -> None:
        super().__init__(sizes, own_head)
        if not 0 < penalty < math.inf:
            raise ArgumentError(f"penalty must be a number above 0, not {penalty!r}.")
        self._sizes, self._prior = sizes, float(penalty)
        self.d_model, self.d_state, self.dropout = 1, 1, 0.0
        self.intercept = Coefficients(1, 1, precision=0.0)

    def coefficients(self, width: int, ids: str | None = None) -> Coefficients:
        """Penalised weights: a row for each of the "questions" or "concepts", or else a single row."""
        return Coefficients(getattr(self._sizes, ids) if ids else 1, width, self._prior, ids)

    def tables(self) -> dict[str, str]:
        tables = {name: each.ids for name, each in self.named_children() if isinstance(each, Coefficients)}
        return {
            f"{name}.{part}": ids for name, ids in tables.items() if ids for part in ("weight", "precision")
        }

    def terms(self, steps: Steps) -> list[Term]:
        """The parts of the logit, other than the intercept."""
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
def update(
    tables: list[Coefficients], design: sparse.csr_array, correct: np.ndarray, offset: np.ndarray
) -> None:
    """Fit the tables, whose weights are the design's columns. Their present values are the prior."""
    weights: list[Tensor] = [table.weight for table in tables]
    precisions = [table.precision for table in tables]
    fitted = regress(design, correct, offset, _flat(weights), _flat(precisions))
    for tensors, values in zip((weights, precisions), fitted, strict=True):
        parts = torch.from_numpy(values).split([tensor.numel() for tensor in tensors])
        for tensor, part in zip(tensors, parts, strict=True):
            tensor.copy_(part.view_as(tensor))


def wins_and_attempts(scan: Scan, answers: Answers, name: str) -> np.ndarray:
    """[entries, 2]: how many answers with each entry's key were right before it, and how many there were."""
    inputs = np.ones((2, len(answers)), np.float32)
    inputs[0] = answers.correct
    return scan.before(name, inputs, np.ones(2)).T


class ConceptCounts(Features):
    """ψ(wins) and ψ(attempts) on each of the row's concepts, where ψ(n) = ln(1 + n)."""

    def of_concepts(self, answers: Answers) -> np.ndarray:
        return np.log1p(self.count(answers), dtype=np.float32)

    def count(self, answers: Answers) -> np.ndarray:
        """[pairs, counts], for each of `answers.concept_pairs`."""
        return wins_and_attempts(Scan(answers, by=["concept"]), answers, "concept counts")
