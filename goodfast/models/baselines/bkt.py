"""Bayesian knowledge tracing (Corbett and Anderson 1995), fitted by expectation maximisation."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from goodfast.batching.batch import Batch, Steps
from goodfast.data.answers import Answers, opens_run
from goodfast.data.sizes import Sizes
from goodfast.features.base import Features
from goodfast.features.lockstep import Lockstep
from goodfast.features.scan import Scan
from goodfast.models.logistic import Logistic, Term

PRIOR, LEARN, FORGET, GUESS, SLIP = range(5)
USUAL = np.array([0.5, 0.1, 0.02, 0.25, 0.1])  # where each parameter starts. It counts as one more trial
MOST_ROUNDS, LEAST_GAIN = (
    100,
    1e-5,
)  # fitting stops once a round gains less log-likelihood than this an answer
SUREST = 1 - 1e-12  # without forgetting, a long run of right answers would otherwise round to certainty


def _after_answer(known: np.ndarray, if_known: np.ndarray, if_not: np.ndarray) -> np.ndarray:
    """Bayes' rule: the chance that the concept is known, given the answer's chance in each state."""
    joint = known * if_known
    return joint / (joint + (1 - known) * if_not)


def _after_practice(known: np.ndarray, learn: np.ndarray, forget: np.ndarray) -> np.ndarray:
    return np.minimum(learn + known * (1 - forget - learn), SUREST)


def _likelihoods(correct: np.ndarray, guess: np.ndarray, slip: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chance of each answer if its concept is known, and if it is not."""
    return np.where(correct, 1 - slip, slip), np.where(correct, guess, 1 - guess)


class _Sequences:
    """Each student's answers on each concept, ready for the forward-backward algorithm."""

    def __init__(self, answers: Answers, new: np.ndarray, concepts: int) -> None:
        row, concept = answers.concept_pairs
        used = np.flatnonzero(answers.answered[row] & (concept < concepts))
        used = used[np.argsort(concept[used], kind="stable")]
        lockstep = Lockstep(opens_run(concept[used]) | opens_run(answers.student[row[used]]))
        row, self._concept = row[used[lockstep.items]], concept[used[lockstep.items]].astype(np.intp)
        self._first, self._pairs = (lockstep.steps or [slice(0)])[0], lockstep.pairs()
        self._outcome = 2 * self._concept + answers.correct[row]
        self._counted, self._concepts = new[row].astype(np.float64), concepts
        self._answers, self._starts = self._total(1.0), self._total(1.0, self._first).sum(1)

    def _total(self, values: np.ndarray | float, part: slice = slice(None)) -> np.ndarray:
        """[concepts, 2]: the sum over wrong answers, and over right ones."""
        weights = (values * self._counted)[part]
        return np.bincount(self._outcome[part], weights, 2 * self._concepts).reshape(-1, 2)

    def expected_counts(self, parameters: np.ndarray) -> tuple[np.ndarray, float]:
        """[concepts, parameters, 2]: each event's expected count and trials; and the mean log-likelihood."""
        prior, learn, forget = (parameters[:, which].take(self._concept) for which in (PRIOR, LEARN, FORGET))
        tables = _likelihoods(np.arange(2), parameters[:, [GUESS]], parameters[:, [SLIP]])
        if_known, if_not = (table.take(self._outcome) for table in tables)

        before, after, first = prior, np.empty_like(prior), self._first
        after[first] = _after_answer(before[first], if_known[first], if_not[first])
        for old, new in self._pairs:
            before[new] = _after_practice(after[old], learn[new], forget[new])
            after[new] = _after_answer(before[new], if_known[new], if_not[new])

        # Backwards, `known` becomes the chance given every answer, and the others that of each move to it.
        known, learned, forgot = after, np.zeros_like(after), np.zeros_like(after)
        for old, new in reversed(self._pairs):
            learned[new] = (1 - known[old]) * learn[new] * known[new] / before[new]
            forgot[new] = known[old] * forget[new] * (1 - known[new]) / (1 - before[new])
            known[old] = known[new] - learned[new] + forgot[new]

        answers, starts, knowing = self._answers, self._starts, self._total(known)
        knew, learns, forgets = (
            each.sum(1) for each in (self._total(known, first), self._total(learned), self._total(forgot))
        )
        could_forget = knowing.sum(1) - knew - learns + forgets
        could_learn = answers.sum(1) - starts - could_forget
        events = [knew, learns, forgets, (answers - knowing)[:, 1], knowing[:, 0]]
        trials = [starts, could_learn, could_forget, (answers - knowing).sum(1), knowing.sum(1)]
        likelihood = np.log(before * if_known + (1 - before) * if_not) @ self._counted
        return np.array([events, trials]).T, likelihood / max(answers.sum(), 1)


class Knowledge(Features):
    """The log-odds of a right answer, from the mean of its chance on each of the row's concepts.

    It keeps expected counts rather than parameters, so that further answers can be added to them.
    """

    id_tables: ClassVar[dict[str, str]] = {"counts": "concepts"}

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.counts, self.forgetting = np.zeros((sizes.concepts, len(USUAL), 2)), False

    def configure(self, options: Mapping[str, Any]) -> None:
        self.forgetting = options["forgetting"]

    def tables(self) -> dict[str, np.ndarray]:
        return {"counts": self.counts.copy()}

    def load_tables(self, tables: Mapping[str, np.ndarray]) -> None:
        self.counts = tables["counts"].copy()

    def parameters(self, counts: np.ndarray) -> np.ndarray:
        """[concepts, parameters]. A concept with no answers, such as code 0, takes those of all together."""
        counts = np.where(counts.any((1, 2), keepdims=True), counts, counts.sum(0))
        parameters = (counts[..., 0] + USUAL) / (counts[..., 1] + 1)
        parameters[:, FORGET] *= self.forgetting
        return parameters

    def learn(self, answers: Answers, new: np.ndarray) -> None:
        sequences, added, best = _Sequences(answers, new, len(self.counts)), np.zeros(1), -np.inf
        for _ in range(MOST_ROUNDS):
            added, likelihood = sequences.expected_counts(self.parameters(self.counts + added))
            if likelihood - best < LEAST_GAIN:
                break
            best = likelihood
        self.counts = self.counts + added

    def of(self, answers: Answers) -> np.ndarray:
        parameters, (row, concept) = self.parameters(self.counts), answers.concept_pairs
        of_pair = parameters.take(concept * (concept < len(parameters)), 0).T

        def step(change: np.ndarray, pair: np.ndarray) -> np.ndarray:
            """A scan starts from 0, so it follows how far the chance of knowing has moved from the prior."""
            prior, learn, forget, guess, slip = of_pair[:, pair]
            known = _after_answer(prior + change, *_likelihoods(answers.correct[row[pair]], guess, slip))
            return _after_practice(known, learn, forget) - prior

        def chance(known: np.ndarray, parameters: np.ndarray) -> np.ndarray:
            return known * (1 - parameters[SLIP]) + (1 - known) * parameters[GUESS]

        known = of_pair[PRIOR] + Scan(answers, by=["concept"]).fold("knowledge", step)
        count, total = (np.bincount(row, weights, len(answers)) for weights in (None, chance(known, of_pair)))
        mean = np.where(count > 0, total / np.maximum(count, 1), chance(parameters[0, PRIOR], parameters[0]))
        return np.log(mean / (1 - mean))[:, None].astype(np.float32)


class BKT(Logistic):
    """Bayesian knowledge tracing: each concept is known or not, with chances to learn, guess and slip.

    With `forgetting`, a concept that is known may also be lost again.
    """

    features = Knowledge

    def __init__(self, sizes: Sizes, own_head: bool, *, forgetting: bool = False) -> None:
        super().__init__(sizes, own_head)

    def offset(self, steps: Steps) -> Tensor:
        return steps.features[:, 0]

    def terms(self, steps: Steps) -> list[Term]:
        return []

    def solve(self, batches: Iterable[Batch]) -> None:
        """`Knowledge.learn` has fitted all that there is. The intercept stays 0."""


BACKBONE = BKT
