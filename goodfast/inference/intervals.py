"""Confidence intervals and paired tests for AUC and log loss, from resampling students.

One student's answers are not independent of each other, so the unit that is resampled is the student.
The resamples are the jackknife's: each leaves out one student. All of them together cost two sorts, they
need no random numbers, and with few students they cover the truth more often than a bootstrap does.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from goodfast.inference.metrics import SMALLEST_CHANCE

LEVEL = 0.95
# Two fits of one model to one log differ by about this much, in log loss or AUC. A large log can show that.
NEGLIGIBLE = 0.002
FEWEST_STUDENTS, STRETCHES = 6, 20  # fewer students are judged by stretches of their answers instead


@dataclass(frozen=True)
class Interval:
    """A figure with its confidence interval. `p_value` tests, on both sides, whether the figure is 0."""

    value: float
    low: float
    high: float
    p_value: float
    standard_error: float


@dataclass(frozen=True, eq=False)
class Resampled:
    """A figure, and how it moves when each student in turn is left out.

    Subtracting two that were measured on the same students gives the paired difference.
    """

    value: float
    shift: np.ndarray  # for each student: the figure without them, less `value`. NaN if it has no value then
    answers: np.ndarray  # for each student: how many of their answers were scored

    def __sub__(self, other: "Resampled") -> "Resampled":
        return Resampled(self.value - other.value, self.shift - other.shift, self.answers)

    @staticmethod
    def mean(parts: Sequence["Resampled"]) -> "Resampled":
        """The mean of several figures, such as one for each fold. All must number the students alike."""
        return Resampled(
            float(np.mean([part.value for part in parts])),
            np.mean([part.shift for part in parts], 0),
            np.mean([part.answers for part in parts], 0),
        )


def resampled_auc(
    probability: np.ndarray, correct: np.ndarray, student: np.ndarray, students: int = 0
) -> Resampled:
    """The AUC of these answers. `student` holds a code from 0 for each, and `students` is how many exist."""
    answers = np.bincount(student, minlength=students)
    right, students = correct == 1, len(answers)
    rights = np.bincount(student[right], minlength=students)
    wrongs = answers - rights
    if not rights.any() or not wrongs.any() or np.isnan(probability).any():
        return Resampled(np.nan, np.full(students, np.nan), answers)

    # A pair of a right and a wrong answer is won if the right one ranks higher. A tie counts half.
    levels, rank = np.unique(probability, return_inverse=True)
    right_at, wrong_at = (np.bincount(rank[side], minlength=len(levels)) for side in (right, ~right))
    wrong_below = wrong_at.cumsum() - wrong_at / 2
    right_above = rights.sum() - right_at.cumsum() + right_at / 2
    won = right_at @ wrong_below
    won_with = np.bincount(student, np.where(right, wrong_below[rank], right_above[rank]), students)

    # `won_with` counts a pair twice if both of its answers are one student's.
    by_student = student.astype(np.int64) * len(levels) + rank
    own_right, own_wrong = np.sort(by_student[right]), np.sort(by_student[~right])
    below = (own_wrong.searchsorted(own_right, "left") + own_wrong.searchsorted(own_right, "right")) / 2
    won_within = np.bincount(own_right // len(levels), below, students) - rights * (wrongs.cumsum() - wrongs)

    auc = won / (rights.sum() * wrongs.sum())
    pairs_without = (rights.sum() - rights) * (wrongs.sum() - wrongs)
    without = (won - won_with + won_within) / np.where(pairs_without > 0, pairs_without, np.nan)
    return Resampled(float(auc), without - auc, answers)


def resampled_log_loss(
    probability: np.ndarray, correct: np.ndarray, student: np.ndarray, students: int = 0
) -> Resampled:
    """The mean log loss of these answers, in nats. The arguments are those of `resampled_auc`."""
    chance = np.where(correct == 1, probability, 1 - probability).astype(np.float64)
    loss = np.bincount(student, -np.log(chance.clip(min=SMALLEST_CHANCE)), students)
    answers = np.bincount(student, minlength=students)
    mean, others = loss.sum() / len(student), len(student) - answers
    return Resampled(float(mean), (loss.sum() - loss) / np.where(others > 0, others, np.nan) - mean, answers)


def _standard_error(seeds: Sequence[Resampled]) -> tuple[float, float, float]:
    """The mean over training seeds, its standard error, and that error's degrees of freedom."""
    mean = Resampled.mean(seeds)
    shift = mean.shift[mean.answers > 0]
    if len(shift) < 2 or np.isnan(shift).any():
        return mean.value, np.inf, 1
    # A few students with long histories are worth fewer degrees of freedom than their number.
    effective_students = mean.answers.sum() ** 2 / np.square(mean.answers).sum()
    variances, degrees = [(len(shift) - 1) * shift.var()], [max(effective_students - 1, 1)]
    if len(seeds) > 1:
        variances.append(np.var([seed.value for seed in seeds], ddof=1) / len(seeds))
        degrees.append(len(seeds) - 1)
    total = sum(variances)
    if total < 1e-24:  # only rounding
        return mean.value, 0, degrees[0]
    # Welch and Satterthwaite's rule for a sum of two estimated variances.
    return mean.value, float(np.sqrt(total)), float(total**2 / (np.square(variances) / degrees).sum())


def interval(seeds: Sequence[Resampled], level: float = LEVEL) -> Interval:
    """The interval of a figure's mean over training seeds, given the figure under each seed.

    It holds both the luck of which students were tested and the spread between seeds. Where the students
    are too few to tell, as one student is, it has no bounds.
    """
    from scipy.special import stdtr, stdtrit

    value, error, degrees = _standard_error(seeds)
    if np.isnan(value):
        return Interval(np.nan, np.nan, np.nan, np.nan, np.nan)
    if error:
        margin = float(stdtrit(degrees, (1 + level) / 2)) * error
        p_value = float(2 * stdtr(degrees, -abs(value) / error))
    else:
        # Every student shows just the same figure. By chance, each would as often show its opposite.
        p_value = 0.5 ** (np.count_nonzero(seeds[0].answers) - 1) if value else 1.0
        margin = np.inf if value and p_value > 1 - level else 0.0
    return Interval(value, value - margin, value + margin, p_value, error)


def auc_interval(seeds: Sequence[Resampled], correct: np.ndarray, level: float = LEVEL) -> Interval:
    """`interval` for an AUC, which lies between 0 and 1. `correct` holds each scored answer once.

    This is Wilson's interval for a proportion, at the sample size that the standard error implies.
    """
    from scipy.special import ndtri, stdtrit

    auc, error, degrees = _standard_error(seeds)
    plain = interval(seeds, level)
    if np.isnan(auc) or np.isinf(error):
        return replace(plain, low=float(np.maximum(plain.low, 0)), high=float(np.minimum(plain.high, 1)))
    implied_size = auc * (1 - auc) / error**2 if error and 0 < auc < 1 else np.inf
    # A few answers can be ranked perfectly by luck, and then no resample moves the AUC. So the interval is
    # never narrower than Mann and Whitney's variance makes it for independent answers.
    independent_size = 3 * len(correct) * correct.mean() * (1 - correct.mean())
    tail = (1 + level) / 2
    pull = max(stdtrit(degrees, tail) ** 2 / implied_size, ndtri(tail) ** 2 / independent_size)
    centre, margin = auc + pull / 2, np.sqrt(pull * (auc * (1 - auc) + pull / 4))
    low, high = np.clip(np.array([centre - margin, centre + margin]) / (1 + pull), [0, auc], [auc, 1])
    return replace(plain, low=float(low), high=float(high))


def auc_gain(
    new: np.ndarray, old: np.ndarray, correct: np.ndarray, student: np.ndarray, level: float = LEVEL
) -> Interval:
    """How much higher the AUC of the `new` probabilities is than that of the `old`, on the same answers."""
    return interval([resampled_auc(new, correct, student) - resampled_auc(old, correct, student)], level)


def log_loss_gain(
    new: np.ndarray, old: np.ndarray, correct: np.ndarray, student: np.ndarray, level: float = LEVEL
) -> Interval:
    """How much lower the log loss of the `new` probabilities is. As in `auc_gain`, above 0 is better."""
    gain = resampled_log_loss(old, correct, student) - resampled_log_loss(new, correct, student)
    return interval([gain], level)


def clearly_worse(new: np.ndarray, old: np.ndarray, correct: np.ndarray, student: np.ndarray) -> bool:
    """Whether the `new` probabilities are worse than the `old`, in log loss or AUC, beyond doubt.

    That is so if the whole paired interval of either gain lies below what is `NEGLIGIBLE`. A model that
    predicts NaN is worse on any evidence.
    """
    if not len(correct) or np.isnan(new).any():
        return bool(len(correct))
    if len(np.unique(student)) < FEWEST_STUDENTS:
        student = np.arange(len(student)) * STRETCHES // len(student)
    return any(gain(new, old, correct, student).high < -NEGLIGIBLE for gain in (log_loss_gain, auc_gain))


def holm(p_values: np.ndarray) -> np.ndarray:
    """P-values corrected for their number, by Holm's method. A NaN stays, and is not counted."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    corrected = np.full(len(p_values), np.nan)
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return corrected
