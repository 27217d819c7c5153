"""The plots of `reproduce`, one for each part, with a panel for each log."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from goodfast.evaluation.kept_runs import Outcome
from goodfast.experiments.result_rows import COLUMNS, Row
from goodfast.report.style import BLUE, GREY, ORANGE, PALETTE, RULE, literal, panels, title

MARKERS = "o^s"


def _grouped(rows: list[Row], key: str) -> dict[str, list[Row]]:
    return {
        value: [row for row in rows if row[key] == value] for value in dict.fromkeys(r[key] for r in rows)
    }


def _values(rows: list[Row], key: str) -> np.ndarray:
    return np.array([row[key] for row in rows], float)


def _colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def _legend(ax: Axes) -> None:
    ax.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))


def _each_log(
    rows: list[Row], draw: Callable[[Axes, list[Row], str], None], keys: tuple[str, ...], height: float = 3.6
) -> Figure:
    logs = _grouped(rows, "log")
    figure, axes = panels(len(logs) * len(keys), (6.5, height), across=2)
    for ax, (log, key) in zip(axes, ((log, key) for log in logs for key in keys), strict=True):
        draw(ax, logs[log], key)
        title(ax, log, f" (protocol {rows[0]['protocol']})")
    return figure


def _dots(ax: Axes, rows: list[Row], key: str) -> None:
    plugins = list(_grouped(rows, "plugin"))
    for y, (row, mean, spread) in enumerate(
        zip(rows, _values(rows, key), _values(rows, f"{key}_std"), strict=True)
    ):
        colour = GREY if row["gain"] is None else _colour(plugins.index(row["plugin"]) - 1)
        ax.errorbar(mean, y, xerr=np.nan_to_num(spread), fmt="o", color=colour)
    names, options = literal([row["label"] for row in rows], longest=60)
    ax.set_yticks(range(len(rows)), names, **options)
    spread_shown = ", ± one standard deviation over folds" if len(rows[0]["folds"]) > 1 else ""
    ax.set(ylim=(len(rows) - 0.5, -0.5), xlabel=COLUMNS[key][0] + spread_shown)
    ax.locator_params("x", nbins=5)
    ax.grid(axis="x", color=RULE)


def comparison(rows: list[Row], key: str) -> Figure:
    """A dot for each model at its figure `key`, with a bar for the spread over folds."""
    return _each_log(rows, _dots, (key,), 1.2 + 0.26 * len(rows) / len(_grouped(rows, "log")))


def _against_weight(ax: Axes, rows: list[Row], key: str) -> None:
    for i, (backbone, (alone, *swept)) in enumerate(_grouped(rows, "backbone").items()):
        weights = [row["plugin_options"]["generation_weight"] for row in swept]
        ax.plot(weights, _values(swept, key), "o-", color=_colour(i), label=f"{backbone} + good")
        ax.axhline(_values([alone], key)[0], color=_colour(i), linestyle=":", label=backbone)
    ax.set(xscale="log", xlabel="λ, under joint training", ylabel=COLUMNS[key][0])
    ax.set_xticks(weights, [f"{weight:g}" for weight in weights])
    ax.minorticks_off()
    _legend(ax)


def sweep(rows: list[Row]) -> Figure:
    """AUC against the weight of the generation loss, with each backbone alone as a dotted line."""
    return _each_log(rows, _against_weight, ("auc",))


def _against_cost(ax: Axes, rows: list[Row], key: str) -> None:
    plugins = list(_grouped(rows, "plugin"))
    for i, own in enumerate(_grouped(rows, "backbone").values()):
        for row, x, y in zip(own, _values(own, key), _values(own, "auc"), strict=True):
            marker = MARKERS[plugins.index(row["plugin"]) % len(MARKERS)]
            ax.plot(x, y, marker, color=_colour(i), label=row["label"])
    ax.set(xlabel=COLUMNS[key][0], ylabel="AUC")
    ax.ticklabel_format(axis="x", scilimits=(-3, 4))
    _legend(ax)


def efficiency(rows: list[Row]) -> Figure:
    """AUC against the number of parameters, and against the seconds that an epoch takes."""
    return _each_log(rows, _against_cost, ("parameters", "epoch_seconds"), 4.2)


def tsne(rows: list[Row], outcomes: list[Outcome], seed: int) -> Figure:
    """A map of what each model's head reads. `outcomes` holds one fold of each row."""
    figure, axes = panels(len(rows), (4.5, 4.0), across=2)
    for ax, row, outcome in zip(axes, rows, outcomes, strict=True):
        inputs = np.nan_to_num(outcome.arrays["head_input"]).astype(np.float32)
        perplexity = min(30, (len(inputs) - 1) / 3)
        points = TSNE(perplexity=perplexity, init="random", random_state=seed % 2**32).fit_transform(inputs)
        for correct, name, colour in ((1, "right", BLUE), (0, "wrong", ORANGE)):
            x, y = points[outcome.arrays["correct"] == correct].T
            ax.scatter(x, y, s=9, color=colour, alpha=0.6, label=name)
        ax.set(xticks=[], yticks=[])
        title(ax, row["log"], f": {row['label']}")
    axes[0].legend(frameon=False, fontsize=8)
    return figure


def draw(part: str, column: str, rows: list[Row], outcomes: list[Outcome], seed: int) -> Figure:
    """The plot of this part. A part with no plot of its own compares the models on `column`."""
    special: dict[str, Callable[[], Figure]] = {
        "lambda": lambda: sweep(rows),
        "efficiency": lambda: efficiency(rows),
        "tsne": lambda: tsne(rows, outcomes, seed),
    }
    return special[part]() if part in special else comparison(rows, column)
