"""From each model's scores to a row of the results, and from the rows to Markdown."""

from typing import Any

import numpy as np

from goodfast.evaluation.markup import markdown_table, markdown_text
from goodfast.evaluation.results import with_interval
from goodfast.evaluation.scores import Scores
from goodfast.experiments.parts import PARTS, Variant

Row = dict[str, Any]
COLUMNS = {
    "auc": ("AUC", ".4f"),
    "acc": ("Accuracy", ".4f"),
    "rmse": ("RMSE", ".4f"),
    "kl": ("KL", ".4f"),
    "l2": ("L2", ".4f"),
    "parameters": ("Parameters", ",.0f"),
    "epoch_seconds": ("Seconds an epoch", ".2f"),
}
GAINS = {"gain": "AUC gain (95% interval)", "gain_over_full": "Against full GOOD (95% interval)"}
TRAINING = {
    True: "GOOD trains as its paper describes (`as_paper`): jointly, and with the head on the noised target.",
    False: "GOOD trains in goodfast's way, not with `as_paper`: the head is given the sampler's output, and "
    "the generation loss reaches the backbone only where a row says joint training.",
}


def row_of(log: str, variant: Variant, scores: Scores, alone: Scores | None, full: Scores | None) -> Row:
    """Means and standard deviations over folds, and gains over the backbone `alone` and over `full` GOOD."""
    (outcomes,) = scores.outcomes.values()
    first = outcomes[0].figures
    row = {
        "log": log,
        "label": variant.label(first["caveat"]),
        **{key: first[key] for key in ("backbone", "plugin", "protocol", "sampling_steps")},
        "note": variant.note,
        "backbone_options": variant.backbone_options,
        "plugin_options": variant.plugin_options,
    }
    for column in COLUMNS:
        row |= {column: scores.mean(column), f"{column}_std": scores.spread(column)}
    gains = {"gain": _paired_gain(scores, alone), "gain_over_full": _paired_gain(scores, full)}
    return row | gains | {"folds": [outcome.figures for outcome in outcomes]}


def _paired_gain(scores: Scores, other: Scores | None) -> dict[str, Any] | None:
    if other is None:
        return None
    paired, (by_fold,) = scores.gain_over(other), scores.values("auc") - other.values("auc")
    spread = float(by_fold.std(ddof=1)) if len(by_fold) > 1 else None
    return {"auc": paired.value, "std": spread, "low": paired.low, "high": paired.high}


def _cell(row: Row, column: str) -> str:
    mean, spread, spec = row[column], row[f"{column}_std"], COLUMNS[column][1]
    if mean is None:
        return "n/a"
    return f"{mean:{spec}}" if spread is None else f"{mean:{spec}} ± {spread:{spec}}"


def _gain(gain: dict[str, Any] | None) -> str:
    if gain is None:
        return ""
    value, low, high = np.array([gain["auc"], gain["low"], gain["high"]], float)
    return with_interval(value, low, high, "+.4f")


def _table(rows: list[Row], columns: tuple[str, ...]) -> str:
    gains = [key for key in GAINS if any(row[key] for row in rows)]
    lines = [["Model", *(COLUMNS[column][0] for column in columns), *(GAINS[key] for key in gains)]]
    for row in rows:
        cells = [_cell(row, column) for column in columns] + [_gain(row[key]) for key in gains]
        lines.append([row["label"], *cells])
    return markdown_table(lines)


def markdown(results: dict[str, Any]) -> str:
    """The text of results.md, from what results.json holds."""
    ran, folds = results["folds_run"], results["folds"]
    which = f"All {folds} folds" if len(ran) == folds else f"Only fold {', '.join(map(str, ran))} of {folds}"
    spread = " Each figure is the mean ± the standard deviation over folds." if len(ran) > 1 else ""
    blocks = [
        "# The papers' experiments",
        f"{which}, split by student, with seed {results['seed']} and an epoch limit of {results['epochs']}. "
        f"GOOD samples {results['sampling_steps']} steps. Run on: {', '.join(results['devices'])}.{spread}",
        TRAINING[results["as_paper"]],
        "A gain is over the same backbone with no plug-in, on the same folds. Its interval comes from "
        "paired resamples of the test students, and leaves out the training seed's effect.",
    ]
    for name, part in results["parts"].items():
        blocks.append(f"## {part['title']}")
        for log in results["logs"]:
            rows = [row for row in part["rows"] if row["log"] == log]
            scored = sum(fold["answers"] for fold in rows[0]["folds"])
            blocks += [
                f"### {markdown_text(log)}",
                " ".join([f"Protocol `{part['protocol']}`, {scored:,} test answers.", *part["notes"][log]]),
                _table(rows, PARTS[name].columns),
            ]
        blocks.append(f"![{part['title']}]({part['plot']})")
    return "\n\n".join(blocks) + "\n"
