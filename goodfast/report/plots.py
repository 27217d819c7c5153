"""Plots of a report's findings. Each takes what `examine` found, and returns a matplotlib Figure.

findings = goodfast.report.findings.examine(tracer, log)
calibration(findings).savefig("calibration.png")
"""

from typing import Any

import pandas as pd
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from goodfast.errors import ArgumentError
from goodfast.report.findings import Findings
from goodfast.report.over_time import StudentMastery
from goodfast.report.shades import MASTERY_COLOURS, MASTERY_EDGES
from goodfast.report.style import BLUE, GREY, ORANGE, literal, panels, title


def training_curves(findings: Findings) -> Figure:
    """The loss and the validation AUC after each epoch. A model that is fitted in one go has none."""
    if findings.curve.empty:
        raise ArgumentError(
            f"{findings.model['backbone']} is fitted in one go, so it has no training curves."
        )
    curve = findings.curve.astype(float)
    # In a tiny log nobody may be held out, or their answers may be all alike, which gives no AUC.
    validated = curve.validation_auc.notna().any()
    figure, axes = panels(2 if validated else 1, (5.0 if validated else 10.0, 2.7))
    loss, auc = axes[0], axes[-1]
    marker = "o" if len(curve) < 30 else None
    loss.plot(curve.epoch, curve.loss, color=GREY, marker=marker, ms=3, label="training, with penalties")
    if validated:
        style: dict[str, Any] = {"color": BLUE, "marker": marker, "ms": 3, "label": "held-out students"}
        loss.plot(curve.epoch, curve.validation_loss, **style)
        auc.plot(curve.epoch, curve.validation_auc, **style)
    for ax, name in zip(axes, ("Loss", "AUC on held-out students"), strict=False):
        ax.axvline(findings.best_epoch, color=ORANGE, linestyle=":", label="epoch kept")
        ax.set(xlabel="Epoch", ylabel=name)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(handles=loss.get_lines(), frameon=False, fontsize=9, ncols=3, loc="outside upper center")
    return figure


def calibration(findings: Findings) -> Figure:
    """How often answers were right, against the chance that the model gave them."""
    bins = findings.calibration
    figure, (ax,) = panels()
    ax.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1, label="perfect")
    ax.plot(bins.predicted, bins.observed, "o-", color=BLUE, clip_on=False, label="model")
    ax.set(
        xlim=(0, 1),
        ylim=(0, 1),
        xlabel="Predicted chance of a right answer",
        ylabel="Answers that were right",
    )
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False, fontsize=9, loc="upper left")
    return figure


def accuracy_by_history(findings: Findings) -> Figure:
    """The accuracy of the model and the baseline, by how many answers the student had already given."""
    table = findings.by_history
    figure, (ax,) = panels()
    places = range(len(table))
    ax.plot(places, table.model, "o-", color=BLUE, label="model", zorder=3)
    ax.plot(places, table.baseline, "o-", color=GREY, label="baseline")
    labels = [f"{span}\n({answers:,})" for span, answers in table.answers.items()]
    ax.set_xticks(places, labels, fontsize=8 if len(table) < 8 else 6)
    ax.set(xlabel="Student's earlier answers (answers scored)", ylabel="Accuracy")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False, fontsize=9)
    return figure


def _rates(table: pd.DataFrame) -> Figure:
    figure, (ax,) = panels(size=(6.0, 1.0 + 0.28 * len(table)))
    names, options = literal(table.index)
    ax.barh(range(len(table)), table.correct_rate, color=BLUE)
    ax.set_yticks(range(len(table)), names, **options)
    ax.set(xlim=(0, 1), xlabel="Answers that were right")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.invert_yaxis()
    ax.grid(False)
    return figure


def hardest_concepts(findings: Findings) -> Figure:
    """The share of right answers on each of the hardest concepts."""
    return _rates(findings.hardest_concepts)


def hardest_questions(findings: Findings) -> Figure:
    """The share of right answers to each of the hardest questions."""
    return _rates(findings.hardest_questions)


def mastery_heat_map(mastery: StudentMastery) -> Figure:
    """One student's mastery over time, for an item of `findings.mastery`. A blank cell is not attempted."""
    table = mastery.table
    if table.empty:
        raise ArgumentError(f"Student {mastery.student!r} has practised no concept.")
    figure, (ax,) = panels(size=(8.0, 1.4 + 0.28 * len(table)))
    bands = BoundaryNorm(MASTERY_EDGES, len(MASTERY_COLOURS))
    cells = ax.imshow(table.to_numpy(), ListedColormap(MASTERY_COLOURS), bands, aspect="auto")
    names, options = literal(table.index)
    ax.set_yticks(range(len(table)), names, **options)
    ax.set_xticks(range(table.shape[1]), mastery.moments)
    ax.set_xlabel("Date" if mastery.dated else "Answers given")
    ax.grid(False)
    title(ax, mastery.student)
    figure.colorbar(cells, ax=ax, format=PercentFormatter(1), label="Mastery")
    return figure
