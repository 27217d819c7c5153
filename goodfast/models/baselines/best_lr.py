"""Best-LR (Gervet, Koedinger, Schneider and Mitchell 2020)."""

import numpy as np

from goodfast.batching.batch import Steps
from goodfast.data.answers import Answers
from goodfast.data.sizes import Sizes
from goodfast.features.scan import Scan
from goodfast.models.logistic import (
    ConceptCounts,
    Logistic,
    Term,
    concept_term,
    question_term,
    shared_term,
    wins_and_attempts,
)

SHARED = 4  # the features before the concepts' own


class AllCounts(ConceptCounts):
    """ψ(wins) and ψ(attempts) over all questions, on this question, then on each concept."""

    def of(self, answers: Answers) -> np.ndarray:
        counts = wins_and_attempts(Scan(answers, by=["student", "question"]), answers, "counts")
        return np.log1p(np.hstack(np.split(counts, 2)))


class BestLR(Logistic):
    """Logistic: PFA, with each question's difficulty and counts overall and on the question."""

    features = AllCounts

    def __init__(self, sizes: Sizes, own_head: bool, *, penalty: float = 1.0) -> None:
        super().__init__(sizes, own_head, penalty)
        self.question, self.shared = self.coefficients(1, "questions"), self.coefficients(SHARED)
        self.concept = self.coefficients(3, "concepts")

    def terms(self, steps: Steps) -> list[Term]:
        return [
            question_term(self.question, steps),
            shared_term(self.shared, steps.features[:, :SHARED]),
            concept_term(self.concept, steps, steps.features[:, SHARED:]),
        ]


BACKBONE = BestLR
