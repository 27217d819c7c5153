"""Logistic regression on a sparse design, under a normal prior for each weight."""

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import expit

MOST_ITERATIONS = 1000


def regress(
    design: csr_array, correct: np.ndarray, offset: np.ndarray, mean: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest weights and the diagonal of their precision, which are the prior for later answers.

    Minimises the summed cross-entropy of `offset + design @ w`, plus ½ Σ precision (w − mean)².
    """
    squares, start = design.power(2).T, offset + design @ mean
    # A question seen twice and the intercept differ by orders of magnitude in curvature. Measuring each
    # weight in its own unit saves most of the iterations.
    unit = (precision + squares @ np.full(len(correct), 0.25)) ** -0.5

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        move = scaled * unit
        logit = start + design @ move
        softplus = np.maximum(logit, 0) + np.log1p(np.exp(-np.abs(logit)))
        loss = (softplus - correct * logit).sum() + 0.5 * (precision * move**2).sum()
        return loss, (design.T @ (expit(logit) - correct) + precision * move) * unit

    options = {"maxiter": MOST_ITERATIONS}
    move = unit * minimize(objective, np.zeros(len(mean)), jac=True, method="L-BFGS-B", options=options).x
    chance = expit(start + design @ move)
    return mean + move, precision + squares @ (chance * (1 - chance))
