"""A comparison's results for each slice of the test answers, such as by length of history or by school."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from goodfast.errors import ArgumentError
from goodfast.evaluation.results import Group, Results
from goodfast.evaluation.scores import Scores
from goodfast.io.cells import Column, text_array
from goodfast.io.values import numbers

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COUNTS = {
    "history": "the number of the student's earlier answers",
    "question_frequency": "the number of training answers to the question",
}
COUNT_EDGES = (0, 1, 5, 20, 100)
MOST_SLICES = 500
MISSING = "(missing)"


class Slices(Results):
    """What `Comparison.by` gives: its `table` has a row for each slice and model."""

    def __init__(
        self, groups: list[Group], baseline: str, method: str, by: str, bins: Sequence[float] | None
    ) -> None:
        bins = COUNT_EDGES if bins is None and by in COUNTS else bins
        self._by, self._method, self._ordered = by, method, bins is not None
        super().__init__([part for group in groups for part in _sliced(group, by, bins)], baseline)

    @property
    def method(self) -> str:
        """How the figures were measured, in a few sentences that can be a table's caption."""
        return (
            f"Sliced by {COUNTS.get(self._by, self._by)}. A slice pools the folds' answers, and its AUC "
            f"ranks each against those of its own fold. {self._method}"
        )

    def _further_figures(self, scores: Scores) -> dict[str, Any]:
        return {"students": len(np.unique(scores.log.first.test.student[scores.tested]))}

    def plot(self) -> "Figure":
        """A matplotlib figure of each model's AUC and gain in each slice, with intervals."""
        from goodfast.evaluation.plots import curves

        return curves(self._groups, self.table, "slice", self._by, self.baseline, joined=self._ordered)


def _sliced(group: Group, by: str, bins: Sequence[float] | None) -> list[Group]:
    labels = _labels(_values(group, by), by, bins, group.log.decimal)
    if len(labels.categories) > MOST_SLICES:
        raise ArgumentError(
            f"{by!r} has {len(labels.categories):,} different values, and the limit is {MOST_SLICES}. If "
            "they are numbers, give the edges of some bins, as in bins=[0, 10, 100] (--by COLUMN=0,10,100)."
        )
    return [
        replace(
            group,
            keys=group.keys | {"slice": label},
            scores={model: scores.pooled(labels.codes == code) for model, scores in group.scores.items()},
        )
        for code, label in enumerate(labels.categories)
    ]


def _values(group: Group, by: str) -> np.ndarray | pd.Categorical:
    """The value for each scored answer, fold after fold."""
    train, test = group.log.first.train, group.log.first.test
    if by == "question_frequency":
        in_train, counts = train.questions.get_indexer(test.questions), []
        for fold in group.folds.values():  # the spare count at the end is for questions that `train` lacks
            answers = np.bincount(train.question[fold.train], minlength=len(train.questions) + 1)
            counts.append(answers[in_train[test.question[fold.test]]])
        return np.concatenate(counts)
    values = test.position if by == "history" else group.log.column(by)
    return values[np.concatenate([np.flatnonzero(fold.test) for fold in group.folds.values()])]


def _labels(
    values: np.ndarray | pd.Categorical, by: str, bins: Sequence[float] | None, decimal: str | None
) -> pd.Categorical:
    """Each answer's slice. A bin holds its lower edge, and not its upper one."""
    labels = pd.Categorical(values)
    cells = Column(text_array(list(map(str, labels.categories))), by, lambda _: "the log")
    number, is_text, _ = numbers(cells, decimal)
    if is_text.any():
        if bins is not None:
            raise ArgumentError(f"{by!r} holds text, so it takes no bins.")
    elif bins is None:
        labels = labels.set_categories(pd.Series(number, labels.categories).dropna().sort_values().index)
    else:
        edges = _checked_edges(bins)
        names = [f"under {_number(edges[0])}", *(_range(*pair, by in COUNTS) for pair in pairwise(edges))]
        number = np.append(number, np.nan)[labels.codes]  # an empty cell's code is -1
        codes = np.where(np.isnan(number), -1, np.digitize(number, edges))
        labels = pd.Categorical.from_codes(codes, [*names, f"{_number(edges[-1])} or more"])
    if labels.isna().any():
        labels = labels.set_categories(labels.categories.union([MISSING], sort=False)).fillna(MISSING)
    return labels.remove_unused_categories()


def _checked_edges(bins: Any) -> np.ndarray:
    edges = np.asarray(bins)
    if not (edges.ndim == 1 and len(edges) and edges.dtype.kind in "iuf" and (np.diff(edges) > 0).all()):
        raise ArgumentError(f"bins must be a list of rising numbers, such as [0, 10, 100], not {bins!r}.")
    return edges.astype(float)


def _number(value: np.floating) -> str:
    return np.format_float_positional(value, trim="-")


def _range(low: np.floating, high: np.floating, of_counts: bool) -> str:
    if of_counts and low % 1 == high % 1 == 0:
        return _number(low) if high == low + 1 else f"{_number(low)} to {_number(high - 1)}"
    return f"{_number(low)} to under {_number(high)}"
