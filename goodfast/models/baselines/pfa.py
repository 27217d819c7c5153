"""PFA (Pavlik, Cen and Koedinger 2009), with logarithms as in Gervet et al. 2020."""

from goodfast.batching.batch import Steps
from goodfast.data.sizes import Sizes
from goodfast.models.logistic import ConceptCounts, Logistic, Term, concept_term


class PFA(Logistic):
    """Logistic: each concept's easiness, and the student's wins and attempts on it."""

    features = ConceptCounts

    def __init__(self, sizes: Sizes, own_head: bool, *, penalty: float = 1.0) -> None:
        super().__init__(sizes, own_head, penalty)
        self.concept = self.coefficients(3, "concepts")

    def terms(self, steps: Steps) -> list[Term]:
        return [concept_term(self.concept, steps, steps.features)]


BACKBONE = PFA
