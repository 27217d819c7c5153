"""One model's results on one log, over its seeds and folds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from goodfast.evaluation.runs import Outcome
from goodfast.evaluation.split_log import SplitLog
from goodfast.inference.intervals import Interval, Resampled, auc_interval, interval, resampled_auc
from goodfast.splits import Fold


@dataclass(frozen=True, eq=False)
class Scores:
    """`outcomes` holds, for each training seed, the outcome on each of the log's folds."""

    log: SplitLog
    outcomes: dict[int, list[Outcome]]

    def values(self, figure: str) -> np.ndarray:
        """[seeds, folds]: this figure of every run, with NaN where a run has none."""
        return np.array([[each.figures[figure] for each in folds] for folds in self.outcomes.values()], float)

    def mean(self, figure: str) -> float:
        """The figure's mean over seeds and folds."""
        return float(self.values(figure).mean())

    def spread(self, figure: str) -> float | None:
        """The figure's standard deviation over folds, or None if there is one fold."""
        by_fold = self.values(figure).mean(0)
        return float(by_fold.std(ddof=1)) if len(by_fold) > 1 else None

    @cached_property
    def tested(self) -> np.ndarray:
        """For each answer of the log, whether any fold tests it."""
        return np.any([fold.test for fold in self.log.folds.values()], 0)

    def auc(self) -> Interval:
        """The mean AUC, with its interval."""
        return auc_interval(self._aucs, self.log.first.test.correct[self.tested])

    def gain_over(self, other: "Scores") -> Interval:
        """How much higher the mean AUC is than that of a model with as many seeds, on the same folds."""
        return interval([ours - theirs for ours, theirs in zip(self._aucs, other._aucs, strict=True)])

    @cached_property
    def _aucs(self) -> list[Resampled]:
        """For each seed, the mean AUC over folds. A fold whose answers are all alike has none to add."""
        correct, folds = self.log.first.test.correct, list(self.log.folds.values())
        usable = [i for i, fold in enumerate(folds) if np.ptp(correct[fold.test])] or [0]
        return [
            Resampled.mean([self._auc(folds[i], outcomes[i]) for i in usable])
            for outcomes in self.outcomes.values()
        ]

    def _auc(self, fold: Fold, outcome: Outcome) -> Resampled:
        log = self.log.first.test
        answers = outcome.arrays["probability"], log.correct[fold.test]
        auc = resampled_auc(*answers, log.student[fold.test], len(log.students))
        if not self.log.split.samples_questions:
            return auc
        # Leaving out each question as well as each student adds the two variances.
        by_question = resampled_auc(*answers, log.question[fold.test], len(log.questions))
        shift = np.append(auc.shift, by_question.shift)
        return Resampled(auc.value, shift, np.append(auc.answers, by_question.answers))
