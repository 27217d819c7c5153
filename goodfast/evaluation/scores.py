"""One model's results on one log, over its seeds and folds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from goodfast.evaluation.kept_runs import Outcome
from goodfast.evaluation.split_log import SplitLog
from goodfast.inference import metrics
from goodfast.inference.intervals import Interval, Resampled, auc_interval, interval, resampled_auc

Predicted = list[tuple[np.ndarray, np.ndarray]]  # for each fold, the probabilities and their rows of the log


@dataclass(frozen=True, eq=False)
class Scores:
    """`outcomes` holds, for each training seed, the outcome on each of the log's folds."""

    log: SplitLog
    outcomes: dict[int, list[Outcome]]

    def values(self, figure: str) -> np.ndarray:
        """[seeds, folds]: this figure of every run, with NaN where a run has none."""
        return np.array([[each.figures[figure] for each in folds] for folds in self.outcomes.values()], float)

    def mean(self, figure: str) -> float:
        """The figure's mean over the runs that have it."""
        values = self.values(figure)
        return float(np.nanmean(values)) if not np.isnan(values).all() else np.nan

    def spread(self, figure: str) -> float | None:
        """The figure's standard deviation over the folds that have it, or None if fewer than two do."""
        by_fold = self.values(figure).mean(0)
        by_fold = by_fold[~np.isnan(by_fold)]
        return float(by_fold.std(ddof=1)) if len(by_fold) > 1 else None

    @property
    def tested(self) -> np.ndarray:
        """For each answer of the log, whether it counts in these scores."""
        return self.log.tested

    def auc(self) -> Interval:
        """The mean AUC, with its interval."""
        return auc_interval(self._aucs, self.log.first.test.correct[self.tested])

    def gain_over(self, other: "Scores") -> Interval:
        """How much higher the mean AUC is than that of a model with as many seeds, or with one."""
        seeds = max(len(self._aucs), len(other._aucs))
        ours, theirs = (each._aucs * (seeds // len(each._aucs)) for each in (self, other))
        return interval([a - b for a, b in zip(ours, theirs, strict=True)])

    def figures(self) -> dict[str, Any]:
        """What a table's row says of the model alone."""
        auc = self.auc()
        row: dict[str, Any] = {"auc": auc.value, "auc_low": auc.low, "auc_high": auc.high}
        row |= {name: self.mean(name) for name in metrics.METRICS if name != "auc"}
        return row | {"answers": int(self.tested.sum())}

    @cached_property
    def _aucs(self) -> list[Resampled]:
        """For each seed, the mean AUC over folds. A fold whose answers are all alike has none to add."""
        correct, tests = self.log.first.test.correct, [fold.test for fold in self.log.folds.values()]
        usable = [i for i, test in enumerate(tests) if np.ptp(correct[test])] or [0]
        return [
            Resampled.mean([self._auc([(outcomes[i].arrays["probability"], tests[i])]) for i in usable])
            for outcomes in self.outcomes.values()
        ]

    def _auc(self, folds: Predicted) -> Resampled:
        log = self.log.first.test
        auc = _auc_within(folds, log.correct, log.student, len(log.students))
        if not self.log.split.samples_questions:
            return auc
        # Leaving out each question as well as each student adds the two variances.
        by_question = _auc_within(folds, log.correct, log.question, len(log.questions))
        shift = np.append(auc.shift, by_question.shift)
        return Resampled(auc.value, shift, np.append(auc.answers, by_question.answers))

    def pooled(self, inside: np.ndarray | slice = slice(None)) -> "PooledScores":
        """The scores of the folds' answers together, or of those `inside` a mask over them all."""
        return PooledScores(self.log, self.outcomes, inside)


@dataclass(frozen=True, eq=False)
class PooledScores(Scores):
    """Scores of answers from all folds together, since one fold may hold too few of a slice's students."""

    inside: np.ndarray | slice

    @cached_property
    def rows(self) -> np.ndarray:
        """The place of each of these answers in the test log."""
        return np.concatenate([np.flatnonzero(fold.test) for fold in self.log.folds.values()])[self.inside]

    @cached_property
    def probabilities(self) -> list[np.ndarray]:
        """For each seed, the prediction of each of these answers."""
        seeds = self.outcomes.values()
        return [
            np.concatenate([each.arrays["probability"] for each in folds])[self.inside] for folds in seeds
        ]

    @cached_property
    def _metrics(self) -> list[dict[str, float]]:
        return [metrics.score(each, self.log.first.test.correct[self.rows]) for each in self.probabilities]

    def values(self, figure: str) -> np.ndarray:
        return np.array([[each[figure]] for each in self._metrics], float)

    @property
    def tested(self) -> np.ndarray:
        return np.bincount(self.rows, minlength=len(self.log.first.test)) > 0

    @cached_property
    def _aucs(self) -> list[Resampled]:
        sizes = [np.count_nonzero(fold.test) for fold in self.log.folds.values()]
        fold = np.repeat(np.arange(len(sizes)), sizes)[self.inside]
        return [
            self._auc([(each[fold == i], self.rows[fold == i]) for i in np.unique(fold)])
            for each in self.probabilities
        ]


def _auc_within(folds: Predicted, correct: np.ndarray, unit: np.ndarray, units: int) -> Resampled:
    """The AUC over the pairs of a right and a wrong answer that share a fold. Each `unit` is left out once.

    Answers of two folds must not be ranked against each other. A fold with many right answers has a model
    that learned from few, so a model that knows only the share of right answers would score below 0.5.
    """
    won, pairs, answers = np.zeros(units + 1), np.zeros(units + 1), np.zeros(units, np.int64)
    for probability, rows in folds:
        auc = resampled_auc(probability, correct[rows], unit[rows], units)
        rights = np.bincount(unit[rows], correct[rows], units + 1)  # in the last place, nothing is left out
        wrongs = np.append(auc.answers, 0) - rights
        its_pairs = (rights.sum() - rights) * (wrongs.sum() - wrongs)
        won += np.where(its_pairs > 0, its_pairs * (auc.value + np.append(auc.shift, 0)), 0)
        pairs += its_pairs
        answers += auc.answers
    aucs = won / np.where(pairs > 0, pairs, np.nan)
    return Resampled(float(aucs[-1]), aucs[:-1] - aucs[-1], answers)
