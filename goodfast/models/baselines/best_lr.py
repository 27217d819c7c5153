"""Best-LR (Gervet, Koedinger, Schneider and Mitchell 2020)."""

import numpy as np

from goodfast.batching.batch import Steps
from goodfast.data.answers import Answers, Carry
from goodfast.data.sizes import Sizes
from goodfast.models.logistic import (
    ConceptCounts,
    Logistic,
    Term,
    Weights,
    concept_term,
    counts,
    question_term,
    shared_term,
)

SHARED = 4  # the features before the concepts' own


class AllCounts(ConceptCounts):
    """ψ(wins) and ψ(attempts) over all questions, on this question, then on each concept."""

    def of(self, answers: Answers, carry: Carry | None = None) -> np.ndarray:
        overall = counts(answers, np.s_[:], 0, carry, "overall counts")
        repeats = counts(answers, np.s_[:], answers.question, carry, "question counts")
        repeats[answers.question == 0] = 0  # rows that name no question are not repeats of one another
        return np.hstack([np.log1p(overall), np.log1p(repeats), super().of(answers, carry)], dtype=np.float32)


class BestLR(Logistic):
    """Logistic: PFA, with each question's difficulty and counts overall and on the question."""

    features = AllCounts

    def __init__(self, sizes: Sizes, own_head: bool) -> None:
        super().__init__(sizes, own_head)
        self.question, self.shared = Weights(sizes.questions, 1), Weights(1, SHARED)
        self.concept = Weights(sizes.concepts, 3)

    def terms(self, steps: Steps) -> list[Term]:
        return [
            question_term(self.question, steps),
            shared_term(self.shared, steps.features[:, :SHARED]),
            concept_term(self.concept, steps, steps.features[:, SHARED:]),
        ]


BACKBONE = BestLR
