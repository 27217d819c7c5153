"""The result of `compare`: its table, its predictions, its slices, its models and its figures."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

import goodfast
from goodfast.checkpoint import folder as model_folder
from goodfast.checkpoint import packing
from goodfast.errors import ArgumentError, require_choice
from goodfast.evaluation import outside
from goodfast.evaluation.caption import caption
from goodfast.evaluation.kept_runs import Outcome, make_runs_folder, results_folder, write_file
from goodfast.evaluation.markup import latex_float, latex_table, markdown_table, markdown_text
from goodfast.evaluation.results import Group, Results
from goodfast.evaluation.scores import Scores
from goodfast.evaluation.search import Search
from goodfast.evaluation.slices import Slices
from goodfast.evaluation.split_log import as_list
from goodfast.inference import metrics
from goodfast.io.write import write_table
from goodfast.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from goodfast.estimator import KnowledgeTracer

LAYOUTS = ("long", "wide")
SIGNIFICANT = 0.05


@dataclass(frozen=True)
class Design:
    """What was compared: each trained model's settings, the searches among them, and how far ahead."""

    settings: Mapping[str, Settings]
    searches: Mapping[str, Search]
    steps_ahead: int


class Comparison(Results):
    """What `compare` found. With several logs or train shares, every table has those before the model."""

    def __init__(self, groups: list[Group], baseline: str, design: Design) -> None:
        super().__init__(groups, baseline)
        self._design = design

    @property
    def method(self) -> str:
        """How the figures were measured, in a few sentences that can be a table's caption."""
        return caption(self._groups, self.baseline, self._design.steps_ahead, self._design.searches)

    def _further_figures(self, scores: Scores) -> dict[str, Any]:
        means = {name: scores.mean(name) for name in ("repeat_auc", "seconds")}
        return {"repeats": scores.log.repeat_count, **means}

    def against(self, model: str) -> "Comparison":
        """The same results, with gains measured against the model of this name."""
        require_choice("model", model, self._groups[0].scores)
        return Comparison(self._groups, model, self._design)

    def by(self, column: str, bins: Sequence[float] | None = None) -> Slices:
        """The metrics and paired gains for each slice of the test answers.

        Args:
            column: "history" (the student's earlier answers), "question_frequency" (the question's answers
                in training), or any column of the log.
            bins: for numbers, the edges between slices. Without them, each value of a column is a slice.
        """
        return Slices(self._groups, self.baseline, self.method, column, bins)

    def with_predictions(self, name: str, table: Any) -> "Comparison":
        """The same results, with another tool's predictions of the same test answers as one more model.

        Args:
            name: what to call that model.
            table: a DataFrame or a file with the columns `row` and `probability`, as in `predictions`.
                It may have `seed`, `fold` and `correct`, and needs `log` and `train_share` if those vary.
        """
        if (name := str(name)) in self._groups[0].scores:
            raise ArgumentError(f"There is a model called {name!r} already.")
        table = outside.read_predictions(table)
        groups = [replace(g, scores=g.scores | {name: outside.scores_of(table, g)}) for g in self._groups]
        return Comparison(groups, self.baseline, self._design)

    def model(
        self,
        name: str,
        fold: int | None = None,
        seed: int | None = None,
        *,
        log: str | None = None,
        train_share: float | None = None,
    ) -> "KnowledgeTracer":
        """The trained tracer of one run. It needs `compare(..., keep_models=True)`.

        What is not named is the first of its kind, but for `train_share`, which is the largest.
        """
        require_choice("model", name, self._design.settings)
        wanted = {"model": name, "fold": fold, "seed": seed, "log": log, "train_share": train_share}
        runs = [
            ({"log": group.log_name, "train_share": 1} | keys, outcome)
            for group, keys, outcome in self._runs()
        ]
        for key, value in wanted.items():
            known: list[Any] = list(dict.fromkeys(keys[key] for keys, _ in runs))
            value = value if value is not None else max(known) if key == "train_share" else known[0]
            if value not in known:
                raise ArgumentError(f"No run has the {key} {value!r}. Choose among {known}.")
            runs = [(keys, outcome) for keys, outcome in runs if keys[key] == value]
        ((keys, outcome),) = runs
        if outcome.model is None:
            raise ArgumentError("The models were not kept. Call compare with keep_models=True.")
        search = self._design.searches.get(name)
        choice = search.choices()[outcome.figures["trial"]] if search else {}
        settings = self._design.settings[name].with_params(choice | {"seed": keys["seed"]})
        checkpoint = model_folder.read(outcome.model) if isinstance(outcome.model, Path) else outcome.model
        tracer = goodfast.KnowledgeTracer(**settings.params())
        tracer.fitted_ = packing.unpack(checkpoint, settings.backbone)
        return cast("KnowledgeTracer", tracer.set_params())  # which moves the model to its device

    def _runs(self) -> Iterator[tuple[Group, dict[str, Any], Outcome]]:
        for group in self._groups:
            for model, scores in group.scores.items():
                for seed, outcomes in scores.outcomes.items():
                    for number, outcome in zip(group.folds, outcomes, strict=True):
                        yield group, {**group.keys, "model": model, "seed": seed, "fold": number}, outcome

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each model, seed and fold: its metrics, its training, and what a search chose."""
        rows = []
        for _, keys, outcome in self._runs():
            folder = {"folder": str(outcome.model)} if isinstance(outcome.model, Path) else {}
            rows.append(keys | outcome.figures | {"reused": outcome.reused} | folder)
        return pd.DataFrame(rows)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each scored answer of each run. `row` is the answer's row in the log, counted from 0."""
        parts = []
        for group, keys, outcome in self._runs():
            log, test = group.log.first.test, group.folds[keys["fold"]].test
            answers = {
                "row": group.log.rows[test],
                "user_id": log.students.take(log.student[test]),
                "question_id": log.questions.take(log.question[test]),
                "correct": log.correct[test],
                "probability": outcome.arrays["probability"],
            }
            parts.append(pd.DataFrame(keys | answers))
        return pd.concat(parts, ignore_index=True)

    @cached_property
    def calibration(self) -> pd.DataFrame:
        """For each model, ten equally full bins: the mean `predicted` chance and the `observed` share."""
        parts = []
        for group in self._groups:
            for model, scores in group.scores.items():
                pooled = scores.pooled()
                correct = group.log.first.test.correct[pooled.rows]
                predicted, observed, size = np.mean(
                    [metrics.calibration(p, correct) for p in pooled.probabilities], 0
                ).T
                bins = {"predicted": predicted, "observed": observed, "answers": size.astype(int)}
                parts.append(pd.DataFrame({**group.keys, "model": model, **bins}))
        return pd.concat(parts, ignore_index=True)

    def to_markdown(self, layout: str = "long") -> str:
        """The table, and the method below it, as Markdown. `layout` is as for `to_latex`."""
        require_choice("layout", layout, LAYOUTS)
        if layout == "long":
            return super().to_markdown()
        return f"{markdown_table(self._wide_rows())}\n\n{markdown_text(self._wide_caption())}\n"

    def to_latex(self, layout: str = "long") -> str:
        """A LaTeX `table`, with the method as its caption. It needs booktabs and graphicx.

        Args:
            layout: "long" has a row for each log and model. "wide" has a column of AUCs for each log.
        """
        require_choice("layout", layout, LAYOUTS)
        if layout == "long":
            return super().to_latex()
        return latex_float(latex_table(self._wide_rows()), self._wide_caption())

    def _wide_rows(self) -> list[list[str]]:
        models, columns = list(self._groups[0].scores), []
        for i, group in enumerate(self._groups):
            rows, cells = self.table.iloc[i * len(models) : (i + 1) * len(models)], [group.title]
            for row, scores in zip(rows.itertuples(), group.scores.values(), strict=True):
                runs = pd.Series(scores.values("auc").ravel())
                cell = f"{row.auc:.4f} ± {runs.std():.4f}".removesuffix(" ± nan").replace("nan", "n/a")
                cell = f"**{cell}**" if row.auc == rows["auc"].max() else cell
                cells.append(cell + ("" if not row.p_value < SIGNIFICANT else "↑" if row.gain > 0 else "↓"))
            columns.append(cells)
        return [list(row) for row in zip(["Model", *models], *columns, strict=True)]

    def _wide_caption(self) -> str:
        return (
            "AUC: the mean ± the standard deviation over folds and seeds, with the best in bold. ↑ and ↓ "
            f"mark a gain or a loss with p < {SIGNIFICANT} in a paired test. {self.method}"
        )

    def plot(self) -> "Figure":
        """A matplotlib figure of each model's AUC and gain. With `train_share`, it is a learning curve."""
        from goodfast.evaluation import plots

        if "train_share" in self._keys:
            return plots.curves(
                self._groups, self.table, "train_share", "share of the students", self.baseline
            )
        return plots.intervals(self._groups, self.table, self.baseline)

    def plot_calibration(self) -> "Figure":
        """A matplotlib figure of `calibration`. A model on the diagonal means what it says."""
        from goodfast.evaluation import plots

        return plots.calibration(self._groups, self.calibration)

    def save(
        self, folder: str | os.PathLike, layout: str = "long", slices: Sequence[Slices | str] = ()
    ) -> None:
        """Write the tables and figures in a folder that is new, empty, or `compare`'s `out`.

        They are comparison.md, .tex, .csv and .png, runs.csv and calibration.png. Each of the `slices`, a
        result of `by` or a column for it, is written likewise, as slices-1.md and so on.
        """
        from goodfast.report.style import image

        path = results_folder(folder, [])
        tables: dict[str, tuple[Comparison | Slices, str, str]] = {
            "comparison": (self, self.to_markdown(layout), self.to_latex(layout))
        }
        for number, given in enumerate(as_list(slices), 1):
            sliced = given if isinstance(given, Slices) else self.by(given)
            tables[f"slices-{number}"] = sliced, sliced.to_markdown(), sliced.to_latex()
        make_runs_folder(path)
        for name, (each, markdown, latex) in tables.items():
            write_file(path / f"{name}.md", markdown.encode())
            write_file(path / f"{name}.tex", latex.encode())
            write_table(each.table.reset_index(), path / f"{name}.csv")
            write_file(path / f"{name}.png", image(each.plot(), "png"))
        records = {
            name: self.runs[name].map(str, na_action="ignore")
            for name in ("chosen", "trials")
            if name in self.runs
        }
        write_table(self.runs.assign(**records), path / "runs.csv")
        write_file(path / "calibration.png", image(self.plot_calibration(), "png"))

    def to_dict(self) -> dict[str, Any]:
        """The table's rows as `models`, each run's figures as `runs`, and the `method`."""
        models, runs = (frame.to_dict("records") for frame in (self.table.reset_index(), self.runs))
        return {"models": models, "runs": runs, "method": self.method}
