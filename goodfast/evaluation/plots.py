"""A comparison's figures. Importing this loads matplotlib."""

from itertools import cycle, groupby

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from goodfast.evaluation.results import Group, key_text, keys_text
from goodfast.report.style import BLUE, GREY, PALETTE, RULE, literal, panels, title

MARKERS = "osD^vPX"
AUC_LABEL = "AUC, with its 95% interval"


def intervals(groups: list[Group], table: pd.DataFrame, baseline: str) -> Figure:
    """A row for each group: each model's AUC, and its gain, with intervals."""
    models = list(groups[0].scores)
    figure, axes = panels(2 * len(groups), (5.0, 1.3 + 0.3 * len(models)), across=2)
    names, text_options = literal(models)
    for i, group in enumerate(groups):
        rows, (left, right) = table.iloc[i * len(models) : (i + 1) * len(models)], axes[2 * i : 2 * i + 2]
        for ax, column in ((left, "auc"), (right, "gain")):
            ax.hlines(range(len(rows)), rows[f"{column}_low"], rows[f"{column}_high"], color=BLUE)
            for unbounded in np.flatnonzero(np.isinf(rows[f"{column}_low"])):
                ax.axhline(unbounded, color=BLUE, linestyle=":")
            ax.plot(rows[column].to_numpy(), range(len(rows)), "o", color=BLUE)
            ax.set_yticks(range(len(rows)), names, **text_options)
            ax.set_ylim(len(rows) - 0.5, -0.5)
            ax.locator_params("x", nbins=5)
            ax.grid(axis="x", color=RULE)
        title(left, group.title)
        left.set_xlabel(AUC_LABEL)
        right.set_xlabel("Gain in AUC over the model in grey")
        right.tick_params(labelleft=False)
        right.axvline(0, color=GREY, linewidth=0.8)
        right.plot(0, models.index(baseline), "o", color=GREY)
    return figure


def curves(
    groups: list[Group], table: pd.DataFrame, key: str, label: str, baseline: str, joined: bool = True
) -> Figure:
    """Each model's AUC and gain along the groups' last `key`, with a row of panels for each of the others.

    Only values that have an order should be `joined` by a line.
    """
    models, (first, table_rows) = list(groups[0].scores), (0, table.reset_index())
    rows = [list(run) for _, run in groupby(groups, lambda group: list(group.keys.values())[:-1])]
    figure, axes = panels(2 * len(rows), (max(5.0, 0.3 * max(map(len, rows))), 3.3), across=2)
    for row, left, right in zip(rows, axes[::2], axes[1::2], strict=True):
        figures = table_rows[first : (first := first + len(row) * len(models))]
        ticks, options = literal([key_text(key, group.keys[key]) for group in row], longest=20)
        if sum(map(len, ticks)) > 45:
            options |= {"rotation": 45, "ha": "right"}
        (axis_label,), label_options = literal([label.replace("_", " ").capitalize()])
        for ax, column in ((left, "auc"), (right, "gain")):
            for i, (model, colour, marker) in enumerate(zip(models, cycle(PALETTE), cycle(MARKERS))):
                own = figures[figures["model"] == model]
                x = np.arange(len(own)) + 0.3 * (i - (len(models) - 1) / 2) / len(models)
                style = marker + ("-" if joined else "")
                ax.plot(x, own[column].to_numpy(), style, color=colour, markersize=4, linewidth=1)
                ax.vlines(x, own[f"{column}_low"], own[f"{column}_high"], color=colour, linewidth=1)
                unbounded = x[np.isinf(own[f"{column}_low"])]
                ax.vlines(unbounded, 0, 1, colour, ":", linewidth=1, transform=ax.get_xaxis_transform())
            _fit_to_points(ax, figures[column], figures[f"{column}_high"] - figures[f"{column}_low"])
            ax.set_xticks(range(len(row)), ticks, **options)
            ax.set_xlabel(axis_label, **label_options)
        others = {name: value for name, value in row[0].keys.items() if name != key}
        title(left, keys_text(others) or row[0].log_name)
        title(right, f"Gain over {baseline}")
        left.set_ylabel(AUC_LABEL)
        right.axhline(0, color=GREY, linewidth=0.8)
        right.set_ylim(min(right.get_ylim()[0], 0), max(right.get_ylim()[1], 0))
    _legend(figure, models)
    return figure


def _fit_to_points(ax: Axes, values: pd.Series, widths: pd.Series) -> None:
    """Let the interval of a tiny slice run off the axes, or it would flatten all the others."""
    if (usual := widths[np.isfinite(widths)].median()) > 0:
        low, high = ax.get_ylim()
        ax.set_ylim(max(low, values.min() - 2 * usual), min(high, values.max() + 2 * usual))


def calibration(groups: list[Group], table: pd.DataFrame) -> Figure:
    """For each group, how often answers were right against what each model predicted."""
    figure, axes = panels(len(groups), (4.0, 3.8))
    for ax, group in zip(axes, groups, strict=True):
        rows = table[(table[list(group.keys)] == pd.Series(group.keys)).all(axis=1)] if group.keys else table
        for model, colour, marker in zip(group.scores, cycle(PALETTE), cycle(MARKERS)):
            own = rows[rows["model"] == model]
            ax.plot(own["predicted"], own["observed"], color=colour, marker=marker, markersize=4, linewidth=1)
        ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle="--", zorder=0)
        ax.set(xlabel="Predicted chance", ylabel="Share answered right", xlim=(0, 1), ylim=(0, 1))
        title(ax, group.title)
    _legend(figure, list(groups[0].scores))
    return figure


def _legend(figure: Figure, models: list[str]) -> None:
    """Name the first lines of the first axes, below the figure."""
    names, options = literal(models)
    lines = figure.axes[0].lines[: len(models)]
    legend = figure.legend(
        lines, [""] * len(names), loc="outside lower center", ncols=3, frameon=False, fontsize=9
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **options)
