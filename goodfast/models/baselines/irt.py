"""Item response theory: the Rasch model, θ_student − b_q."""

import numpy as np
from scipy import sparse
from scipy.special import log_expit, softmax
from torch import Tensor

from goodfast.batching.batch import Steps
from goodfast.data.answers import Answers, Carry
from goodfast.data.sizes import Sizes
from goodfast.features.base import Features
from goodfast.features.scan import before
from goodfast.models.logistic import Logistic, Term, Weights, question_term, update

GRID = np.linspace(-4, 4, 33)  # the abilities over which the posterior is summed
FITTED, RUNNING = range(2)


class Abilities(Features):
    """A training student's fitted θ, which is 0 in any prediction; and θ's posterior mean before each row."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.intercept, self.question = Weights(1, 1, precision=0.0), Weights(sizes.questions, 1)

    def of(self, answers: Answers, carry: Carry | None = None) -> np.ndarray:
        easiness = (self.question.weight + self.intercept.weight).detach().cpu().numpy()[:, 0]
        logit = GRID[:, None] + easiness[np.where(answers.question < len(easiness), answers.question, 0)]
        evidence = log_expit(np.where(answers.correct == 1, logit, -logit))
        own = None if carry is None else carry.setdefault("ability", {})
        likelihood = before(answers.student, answers.answered, evidence, np.ones(len(GRID)), own)
        result = np.zeros((len(answers), 2), np.float32)
        result[:, RUNNING] = GRID @ softmax(likelihood - GRID[:, None] ** 2 / 2, axis=0)
        return result

    def learn(self, answers: Answers, new: np.ndarray) -> np.ndarray:
        students, student = np.unique(answers.student[new], return_inverse=True)
        ability, ones = Weights(len(students), 1), np.ones(len(student))
        tables = [self.intercept, self.question, ability]
        codes = np.zeros_like(student), answers.question[new], student
        blocks = [
            sparse.csr_array((ones, (np.arange(len(code)), code)), (len(code), len(table.weight)))
            for table, code in zip(tables, codes, strict=True)
        ]
        update(tables, sparse.hstack(blocks, format="csr"), answers.correct[new], 0 * ones)
        features = self.over(answers)
        features[new, FITTED] = ability.weight.detach().numpy()[student, 0]
        return features


class IRT(Logistic):
    """Logistic: question difficulty, and with `estimate_ability` the student's ability so far.

    Without it, a prediction takes θ = 0, as the literature does for held-out students.
    """

    features = Abilities

    def __init__(self, sizes: Sizes, own_head: bool, *, estimate_ability: bool = False) -> None:
        super().__init__(sizes, own_head)
        self.ability = RUNNING if estimate_ability else FITTED
        self.question = Weights(sizes.questions, 1)

    def offset(self, steps: Steps) -> Tensor:
        return steps.features[:, self.ability]

    def terms(self, steps: Steps) -> list[Term]:
        return [question_term(self.question, steps)]


BACKBONE = IRT
