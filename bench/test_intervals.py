"""The paired interval of a gain in AUC, beside SciPy's bootstrap over the same students."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from goodfast.inference.intervals import auc_gain

RESAMPLES = 200  # a fifth of the usual number, which favours the bootstrap


def predictions(students):
    rng = np.random.default_rng(0)
    student = np.repeat(np.arange(students), 50)
    logit = rng.normal(size=students)[student] + rng.normal(size=len(student))
    correct = (rng.logistic(size=len(student)) < logit).astype(np.int8)
    new, old = (logit + error * rng.normal(size=len(student)) for error in (0.5, 0.7))
    return new, old, correct, student


def bootstrap(new, old, correct, student):
    rows = np.arange(len(student)).reshape(student[-1] + 1, -1)

    def gain(drawn):
        some = rows[drawn].ravel()
        return roc_auc_score(correct[some], new[some]) - roc_auc_score(correct[some], old[some])

    everyone = np.arange(len(rows))
    result = stats.bootstrap([everyone], gain, n_resamples=RESAMPLES, method="percentile", random_state=0)
    return gain(everyone), result.standard_error


@pytest.mark.parametrize(
    ("students", "contender"), [(1000, "SciPy"), (1000, "goodfast"), (20_000, "goodfast")]
)
def test_paired_interval(measure, students, contender):
    new, old, correct, student = answers = predictions(students)
    # The standard error must be that of the gains of separate groups of students.
    groups = np.split(np.arange(len(student)), 50)
    gains = [roc_auc_score(correct[g], new[g]) - roc_auc_score(correct[g], old[g]) for g in groups]

    def ours():
        gain = auc_gain(*answers)
        return gain.value, gain.standard_error

    def check(result):
        assert result[0] == pytest.approx(roc_auc_score(correct, new) - roc_auc_score(correct, old))
        assert result[1] == pytest.approx(stats.sem(gains), rel=0.3)

    theirs = contender == "SciPy"
    measure(
        (lambda: bootstrap(*answers)) if theirs else ours,
        group=f"A paired interval, {len(student):,} answers",
        contender=contender,
        answers=len(student),
        base=theirs,
        check=check,
        once=theirs,
    )
