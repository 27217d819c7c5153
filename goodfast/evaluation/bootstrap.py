"""Intervals for a difference in AUC, from resampling the test students."""

import numpy as np

RESAMPLES = 1000


def resampled_aucs(
    probability: np.ndarray, correct: np.ndarray, student: np.ndarray, seed: list[int]
) -> np.ndarray:
    """The AUC under each resample of the students, or NaN where it has one class only.

    Models that share their test students and `seed` get the same resamples, so their AUCs are paired.
    """
    students, student = np.unique(student, return_inverse=True)
    order = np.argsort(probability, kind="stable")
    right, wrong = order[correct[order] == 1], order[correct[order] == 0]
    below, up_to = (
        np.searchsorted(probability[wrong], probability[right], side) for side in ("left", "right")
    )
    right, wrong = student[right], student[wrong]
    rng, result = np.random.default_rng(seed), np.full(RESAMPLES, np.nan)
    for i in range(RESAMPLES):
        times = np.bincount(rng.integers(len(students), size=len(students)), minlength=len(students))
        weight, wrong_so_far = times[right].astype(np.float64), np.append(0, times[wrong].cumsum())
        if pairs := weight.sum() * wrong_so_far[-1]:
            result[i] = (weight * (wrong_so_far[below] + wrong_so_far[up_to])).sum() / (2 * pairs)
    return result


def paired_interval(ours: list[np.ndarray], theirs: list[np.ndarray]) -> tuple[float, float]:
    """95% for the mean over folds of the difference, from each fold's `resampled_aucs` of two models."""
    gains = (np.array(ours) - np.array(theirs)).mean(0)
    if np.isnan(gains).all():
        return np.nan, np.nan
    low, high = np.nanpercentile(gains, [2.5, 97.5])
    return float(low), float(high)
