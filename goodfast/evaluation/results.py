"""What a comparison and its slices share: a table of models in groups, with gains over one of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from goodfast.evaluation.markup import latex_float, latex_table, markdown_table, markdown_text
from goodfast.evaluation.scores import Scores
from goodfast.evaluation.split_log import SplitLog
from goodfast.inference.intervals import holm
from goodfast.splits import Fold

_HEADINGS = ["AUC (95% interval)", "Accuracy", "RMSE", "Log loss", "AUC gain (95% interval)", "p"]


def with_interval(value: float, low: float, high: float, style: str) -> str:
    """A figure, then its interval in brackets, all in this format `style`."""
    if np.isnan(value):
        return "n/a"
    bounds = f"{low:{style}} to {high:{style}}" if np.isfinite(low) else "too few students"
    return f"{value:{style}} ({bounds})"


@dataclass(frozen=True, eq=False)
class Group:
    """Models that trained on the same answers, and are scored on the same answers."""

    log_name: str
    log: SplitLog
    folds: dict[int, Fold]  # as the models trained on them
    keys: dict[str, Any]  # what tells this group from the others in a table, such as its log
    scores: dict[str, Scores]  # by model

    @property
    def title(self) -> str:
        """The keys in words, or else the log's name."""
        return keys_text(self.keys) or self.log_name


def keys_text(keys: dict[str, Any]) -> str:
    """A group's keys in words."""
    return ", ".join(key_text(name, value) for name, value in keys.items())


def key_text(name: str, value: Any) -> str:
    """One of a group's keys, as a table shows it."""
    return f"{100 * value:g}%" if name == "train_share" else str(value)


class Results(ABC):
    """A row for each model in each group.

    Attributes:
        baseline: the name of the model that gains are measured against.
    """

    def __init__(self, groups: list[Group], baseline: str) -> None:
        self._groups, self.baseline = groups, baseline
        self._keys = [*groups[0].keys, "model"]

    @property
    @abstractmethod
    def method(self) -> str:
        """How the figures were measured, in a few sentences that can be a table's caption."""

    @abstractmethod
    def _further_figures(self, scores: Scores) -> dict[str, Any]:
        """The columns that only this kind of table has."""

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each model: its metrics, the AUC's 95% interval, and the gain in AUC.

        `p_value` is corrected, by Holm's method, for every gain in the table.
        """
        rows = []
        for group in self._groups:
            for model, scores in group.scores.items():
                figures = [np.nan] * 4
                if model != self.baseline:
                    gain = scores.gain_over(group.scores[self.baseline])
                    figures = [gain.value, gain.low, gain.high, gain.p_value]
                gains = dict(zip(("gain", "gain_low", "gain_high", "p_value"), figures, strict=True))
                rows.append(
                    {
                        **group.keys,
                        "model": model,
                        **scores.figures(),
                        **self._further_figures(scores),
                        **gains,
                    }
                )
        table = pd.DataFrame(rows).set_index(self._keys)
        return table.assign(p_value=holm(table["p_value"].to_numpy()))

    def rows(self) -> list[list[str]]:
        """The table as the text of its cells, with the headings first."""
        rows = [[key.replace("_", " ").capitalize() for key in self._keys] + _HEADINGS]
        for row in self.table.reset_index().to_dict("records"):
            auc = with_interval(row["auc"], row["auc_low"], row["auc_high"], ".4f")
            gain = with_interval(row["gain"], row["gain_low"], row["gain_high"], "+.4f")
            p_value = "< 0.001" if row["p_value"] < 0.001 else f"{row['p_value']:.3f}".replace("nan", "n/a")
            others = [f"{row[name]:.4f}" for name in ("acc", "rmse", "kl")]
            test = ["", ""] if row["model"] == self.baseline else [gain, p_value]
            rows.append([*(key_text(key, row[key]) for key in self._keys), auc, *others, *test])
        return rows

    def to_markdown(self) -> str:
        """The table, and the method below it, as Markdown."""
        return f"{markdown_table(self.rows(), len(self._keys))}\n\n{markdown_text(self.method)}\n"

    def to_latex(self) -> str:
        """A LaTeX `table`, with the method as its caption. It needs booktabs and graphicx."""
        return latex_float(latex_table(self.rows(), len(self._keys)), self.method)

    def __repr__(self) -> str:
        return self.to_markdown()

    def _repr_markdown_(self) -> str:
        return self.to_markdown()
