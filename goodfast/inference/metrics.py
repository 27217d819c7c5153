"""Measures of how good predictions are."""

import math

import numpy as np

METRICS = ("auc", "acc", "rmse", "kl", "l2", "ece")
CALIBRATION_BINS = 10
SMALLEST_CHANCE = 1e-7  # so that one certain and wrong prediction does not make the log loss infinite


def auc(probability: np.ndarray, correct: np.ndarray) -> float:
    """The chance that a right answer outranks a wrong one, ties counting half. NaN with one class only."""
    right, wrong = np.sort(probability[correct == 1]), np.sort(probability[correct == 0])
    if not (len(right) and len(wrong)):
        return math.nan
    below = wrong.searchsorted(right).sum() + wrong.searchsorted(right, "right").sum()
    return int(below) / (2 * len(right) * len(wrong))


def log_loss(probability: np.ndarray, correct: np.ndarray) -> float:
    """The mean negative logarithm of the probability that was given to what happened, in nats."""
    chance = np.where(correct == 1, probability, 1 - probability).astype(np.float64)
    return float(-np.log(np.maximum(chance, SMALLEST_CHANCE)).mean())


def calibration(probability: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """[bins, 3]: the mean prediction, the share correct and the size of each equal-count bin."""
    bins = np.array_split(probability.argsort(kind="stable"), min(CALIBRATION_BINS, len(probability)))
    return np.array([[probability[b].mean(dtype=np.float64), correct[b].mean(), len(b)] for b in bins])


def score(probability: np.ndarray, correct: np.ndarray) -> dict[str, float]:
    """Every metric, and the answers' count. As in the GOOD paper, `kl` is the log loss and `l2` the RMSE."""
    rmse = math.sqrt(np.square(probability.astype(np.float64) - correct).mean())
    predicted, observed, size = calibration(probability, correct).T
    return {
        "auc": auc(probability, correct),
        "acc": float(((probability >= 0.5) == (correct == 1)).mean()),
        "rmse": rmse,
        "kl": log_loss(probability, correct),
        "l2": rmse,
        "ece": float(np.abs(predicted - observed) @ size / len(correct)),
        "answers": len(correct),
    }
