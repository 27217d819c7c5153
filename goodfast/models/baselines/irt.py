"""Item response theory: the Rasch model, θ_student − b_q."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from scipy import sparse
from scipy.special import log_expit, softmax
from torch import Tensor, nn

from goodfast.batching.batch import Steps
from goodfast.data.answers import Answers
from goodfast.data.sizes import Sizes
from goodfast.features.base import Features
from goodfast.features.rasch import fit_effects
from goodfast.features.scan import Scan
from goodfast.models.logistic import Coefficients, Logistic, Term, question_term, update
from goodfast.models.weights import as_arrays, as_tensors

GRID = np.linspace(-4, 4, 33)  # the abilities over which the posterior is summed
NEWTON_STEPS = 25
FITTED, RUNNING = range(2)


class Abilities(Features):
    """A training student's fitted θ, which is 0 in any prediction; and θ's posterior mean before each row."""

    id_tables: ClassVar = {"question.weight": "questions", "question.precision": "questions"}

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.intercept, self.question = Coefficients(1, 1, precision=0.0), Coefficients(sizes.questions, 1)

    def tables(self) -> dict[str, np.ndarray]:
        return {name: table.copy() for name, table in as_arrays(self._coefficients().state_dict()).items()}

    def load_tables(self, tables: Mapping[str, np.ndarray]) -> None:
        self._coefficients().load_state_dict(as_tensors(tables))

    def _coefficients(self) -> nn.Module:
        return nn.ModuleDict({"intercept": self.intercept, "question": self.question})

    def of(self, answers: Answers) -> np.ndarray:
        logit = GRID[:, None] + self._easiness(answers)
        evidence = log_expit(np.where(answers.correct == 1, logit, -logit))
        likelihood = Scan(answers).before("ability", evidence, np.ones(len(GRID)))
        result = np.zeros((len(answers), 2), np.float32)
        result[:, RUNNING] = GRID @ softmax(likelihood - GRID[:, None] ** 2 / 2, axis=0)
        return result

    def learn(self, answers: Answers, new: np.ndarray) -> None:
        students, student = np.unique(answers.student[new], return_inverse=True)
        tables, ones = [self.intercept, self.question, Coefficients(len(students), 1)], np.ones(len(student))
        codes = np.zeros_like(student), answers.question[new], student
        blocks = [
            sparse.csr_array((ones, (np.arange(len(code)), code)), (len(code), len(table.weight)))
            for table, code in zip(tables, codes, strict=True)
        ]
        update(tables, sparse.hstack(blocks, format="csr"), answers.correct[new], 0 * ones)

    def for_training(self, answers: Answers, new: np.ndarray) -> np.ndarray:
        """Each student's fitted θ is the likeliest one, given the learned easiness and a standard prior."""
        students, student = np.unique(answers.student[new], return_inverse=True)
        prior = [(student, np.ones(len(students)))]
        (ability,), _ = fit_effects(answers.correct[new], self._easiness(answers)[new], prior, NEWTON_STEPS)
        features = self.over(answers)
        features[new, FITTED] = ability[student]
        return features

    def _easiness(self, answers: Answers) -> np.ndarray:
        easiness = (self.question.weight + self.intercept.weight).detach().cpu().numpy()[:, 0]
        return easiness[np.where(answers.question < len(easiness), answers.question, 0)]


class IRT(Logistic):
    """Logistic: question difficulty, and with `estimate_ability` the student's ability so far.

    Without it, a prediction takes θ = 0, as the literature does for held-out students.
    """

    features = Abilities

    def __init__(
        self, sizes: Sizes, own_head: bool, *, estimate_ability: bool = False, penalty: float = 1.0
    ) -> None:
        super().__init__(sizes, own_head, penalty)
        self.ability = RUNNING if estimate_ability else FITTED
        self.question = self.coefficients(1, "questions")

    def offset(self, steps: Steps) -> Tensor:
        return steps.features[:, self.ability]

    def terms(self, steps: Steps) -> list[Term]:
        return [question_term(self.question, steps)]


BACKBONE = IRT
