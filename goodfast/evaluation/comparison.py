"""The result of `compare`: its table, its predictions, and the table as Markdown, LaTeX or a plot."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from goodfast.errors import require_choice
from goodfast.evaluation.markup import latex_table, latex_text, markdown_table, markdown_text
from goodfast.evaluation.runs import make_runs_folder, results_folder, write_file
from goodfast.evaluation.scores import Scores
from goodfast.inference.intervals import holm
from goodfast.inference.metrics import METRICS
from goodfast.io.write import write_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HEADINGS = ["AUC (95% interval)", "Accuracy", "RMSE", "Log loss", "AUC gain (95% interval)", "p"]


def with_interval(value: float, low: float, high: float, style: str) -> str:
    """A figure, then its interval in brackets, all in this format `style`."""
    if np.isnan(value):
        return "n/a"
    bounds = f"{low:{style}} to {high:{style}}" if np.isfinite(low) else "too few students"
    return f"{value:{style}} ({bounds})"


class Comparison:
    """What `compare` found. With several logs, every table has the log's name before the model's."""

    def __init__(self, scores: dict[str, dict[str, Scores]], baseline: str, steps_ahead: int) -> None:
        self._scores, self._steps_ahead = scores, steps_ahead
        self.baseline = baseline  # the name of the model that gains are measured against
        self._each = [(log, model, each) for log in scores for model, each in scores[log].items()]
        self._keys = ["log", "model"] if len(scores) > 1 else ["model"]

    def against(self, model: str) -> "Comparison":
        """The same results, with gains measured against the model of this name."""
        require_choice("model", model, next(iter(self._scores.values())))
        return Comparison(self._scores, model, self._steps_ahead)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each model: means over seeds and folds, 95% intervals, and the gain in AUC.

        `seconds` is for one run. `p_value` is corrected, by Holm's method, for every gain in the table.
        """
        rows = []
        for log, model, scores in self._each:
            auc = scores.auc()
            row = {"log": log, "model": model, "auc": auc.value, "auc_low": auc.low, "auc_high": auc.high}
            row |= {name: scores.mean(name) for name in METRICS if name != "auc"}
            row |= {"answers": int(scores.tested.sum()), "seconds": scores.mean("seconds")}
            figures = [np.nan] * 4
            if model != self.baseline:
                gain = scores.gain_over(self._scores[log][self.baseline])
                figures = [gain.value, gain.low, gain.high, gain.p_value]
            rows.append(row | dict(zip(("gain", "gain_low", "gain_high", "p_value"), figures, strict=True)))
        table = self._named(pd.DataFrame(rows)).set_index(self._keys)
        return table.assign(p_value=holm(table["p_value"].to_numpy()))

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each model, seed and fold, with its metrics, epochs, parameters and seconds."""
        rows = [
            {"log": log, "model": model, "seed": seed, **outcome.figures}
            for log, model, scores in self._each
            for seed, outcomes in scores.outcomes.items()
            for outcome in outcomes
        ]
        return self._named(pd.DataFrame(rows))

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each test answer of each run: model, seed, fold, the answer's ids, the probability."""
        parts = []
        for log, model, scores in self._each:
            test = scores.log.first.test
            for seed, outcomes in scores.outcomes.items():
                for (number, fold), outcome in zip(scores.log.folds.items(), outcomes, strict=True):
                    answers = {
                        "user_id": test.students.take(test.student[fold.test]),
                        "question_id": test.questions.take(test.question[fold.test]),
                        "correct": test.correct[fold.test],
                        "probability": outcome.arrays["probability"],
                    }
                    parts.append(
                        pd.DataFrame({"log": log, "model": model, "seed": seed, "fold": number} | answers)
                    )
        return self._named(pd.concat(parts, ignore_index=True))

    def _named(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame if "log" in self._keys else frame.drop(columns="log")

    @property
    def method(self) -> str:
        """How the figures were measured, in a few sentences that can be a table's caption."""
        scores = self._each[0][2]
        log, seeds = scores.log, len(scores.outcomes)
        folds = dict.fromkeys(f"{len(each.log.folds)} of {each.log.fold_count}" for _, _, each in self._each)
        ahead = f", {self._steps_ahead} answers ahead" if self._steps_ahead > 1 else ""
        resampled = "students and questions" if log.split.samples_questions else "students"
        spread = "include the spread between seeds" if seeds > 1 else "leave out the effect of the seed"
        return (
            f"Tested on {log.split.describe()}{ahead}, under protocol {log.protocol}. Folds: "
            f"{', '.join(folds)}. Training seeds: {seeds}. Intervals resample {resampled}, and {spread}. "
            f"Gains are over {self.baseline}, and p-values are corrected by Holm's method."
        )

    def rows(self) -> list[list[str]]:
        """The table as the text of its cells, with the headings first."""
        rows = [[key.title() for key in self._keys] + _HEADINGS]
        for row in self.table.reset_index().to_dict("records"):
            auc = with_interval(row["auc"], row["auc_low"], row["auc_high"], ".4f")
            gain = with_interval(row["gain"], row["gain_low"], row["gain_high"], "+.4f")
            p_value = "< 0.001" if row["p_value"] < 0.001 else f"{row['p_value']:.3f}".replace("nan", "n/a")
            others = [f"{row[name]:.4f}" for name in ("acc", "rmse", "kl")]
            test = ["", ""] if row["model"] == self.baseline else [gain, p_value]
            rows.append([*(row[key] for key in self._keys), auc, *others, *test])
        return rows

    def to_markdown(self) -> str:
        """The table, and the method below it, as Markdown."""
        return f"{markdown_table(self.rows(), len(self._keys))}\n\n{markdown_text(self.method)}\n"

    def to_latex(self) -> str:
        """A LaTeX `table`, with the method as its caption. It needs booktabs and graphicx."""
        caption = rf"\caption{{{latex_text(self.method)}}}"
        body = latex_table(self.rows(), len(self._keys))
        # The table shrinks if it is wider than the line, and is never enlarged.
        fitted = [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%", body + "}"]
        return "\n".join(
            [r"\begin{table}", r"\centering", caption, r"\smallskip", *fitted, r"\end{table}", ""]
        )

    def plot(self) -> "Figure":
        """A matplotlib figure with a row for each log: each model's AUC, and its gain, with intervals."""
        from goodfast.report.style import BLUE, GREY, RULE, literal, panels, title

        table = self.table.reset_index()
        models = list(next(iter(self._scores.values())))
        figure, axes = panels(2 * len(self._scores), (5.0, 1.3 + 0.3 * len(models)), across=2)
        names, text_options = literal(models)
        for i, log in enumerate(self._scores):
            rows, (left, right) = table[i * len(models) : (i + 1) * len(models)], axes[2 * i : 2 * i + 2]
            for ax, column in ((left, "auc"), (right, "gain")):
                ax.hlines(range(len(rows)), rows[f"{column}_low"], rows[f"{column}_high"], color=BLUE)
                for unbounded in np.flatnonzero(np.isinf(rows[f"{column}_low"])):
                    ax.axhline(unbounded, color=BLUE, linestyle=":")
                ax.plot(rows[column], range(len(rows)), "o", color=BLUE)
                ax.set_yticks(range(len(rows)), names, **text_options)
                ax.set_ylim(len(rows) - 0.5, -0.5)
                ax.locator_params("x", nbins=5)
                ax.grid(axis="x", color=RULE)
            title(left, log)
            left.set_xlabel("AUC, with its 95% interval")
            right.set_xlabel("Gain in AUC over the model in grey")
            right.tick_params(labelleft=False)
            right.axvline(0, color=GREY, linewidth=0.8)
            right.plot(0, models.index(self.baseline), "o", color=GREY)
        return figure

    def save(self, folder: str | os.PathLike) -> None:
        """Write comparison.md, .tex, .csv and .png in a folder that is new, empty, or `compare`'s `out`."""
        from goodfast.report.style import image

        path = results_folder(folder, [])
        make_runs_folder(path)
        write_file(path / "comparison.md", self.to_markdown().encode())
        write_file(path / "comparison.tex", self.to_latex().encode())
        write_table(self.table.reset_index(), path / "comparison.csv")
        write_file(path / "comparison.png", image(self.plot(), "png"))

    def to_dict(self) -> dict[str, Any]:
        """The table's rows as `models`, each run's figures as `runs`, and the `method`."""
        models, runs = (frame.to_dict("records") for frame in (self.table.reset_index(), self.runs))
        return {"models": models, "runs": runs, "method": self.method}

    def __repr__(self) -> str:
        return self.to_markdown()

    def _repr_markdown_(self) -> str:
        return self.to_markdown()
