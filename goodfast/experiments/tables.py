"""From the outcomes of runs to the rows of a result, and from those to Markdown."""

import re
from typing import Any

import numpy as np

from goodfast.evaluation.bootstrap import RESAMPLES, paired_interval
from goodfast.experiments.parts import PARTS, Variant
from goodfast.experiments.runs import Outcome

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


def _over_folds(outcomes: list[Outcome], name: str) -> np.ndarray:
    return np.array([outcome.figures[name] for outcome in outcomes], float)


def _spread(values: np.ndarray) -> float | None:
    return float(values.std(ddof=1)) if len(values) > 1 else None


def row_of(log: str, variant: Variant, outcomes: list[Outcome], plain: list[Outcome] | None) -> Row:
    """Means and standard deviations over folds. A plug-in's gain is over `plain`, its backbone alone."""
    first = outcomes[0].figures
    name = first["backbone"] if first["plugin"] == "none" else f"{first['backbone']} + {first['plugin']}"
    notes = "; ".join(note for note in (variant.note, first["caveat"]) if note)
    row = {
        "log": log,
        "label": f"{name} ({notes})" if notes else name,
        **{key: first[key] for key in ("backbone", "plugin", "protocol", "sampling_steps")},
        "note": variant.note,
        "backbone_options": variant.backbone_options,
        "plugin_options": variant.plugin_options,
    }
    for column in COLUMNS:
        values = _over_folds(outcomes, column)
        row |= {column: float(values.mean()), f"{column}_std": _spread(values)}
    gain = None
    if plain is not None:
        gains = _over_folds(outcomes, "auc") - _over_folds(plain, "auc")
        low, high = paired_interval(*([each.resampled_auc for each in side] for side in (outcomes, plain)))
        gain = {"auc": float(gains.mean()), "std": _spread(gains), "low": low, "high": high}
    return row | {"gain": gain, "folds": [outcome.figures for outcome in outcomes]}


def _text(name: str) -> str:
    """A name that Markdown shows as it is: no markup, link, tag or formula, and on one line."""
    escaped = re.sub(
        r"[\\`*\[\]|~$#!@]|:(?! )|(?i:(?<=www))\.|(?<![^\W_])_|_(?![^\W_])", lambda m: "\\" + m[0], name
    )
    return " ".join(escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").split())


def _cell(row: Row, column: str) -> str:
    mean, spread, spec = row[column], row[f"{column}_std"], COLUMNS[column][1]
    if mean is None:
        return "n/a"
    return f"{mean:{spec}}" if spread is None else f"{mean:{spec}} ± {spread:{spec}}"


def _gain(gain: dict[str, Any] | None) -> str:
    if gain is None:
        return ""
    return "n/a" if gain["auc"] is None else "{auc:+.4f} ({low:+.4f} to {high:+.4f})".format(**gain)


def _table(rows: list[Row], columns: tuple[str, ...]) -> list[str]:
    gains = any(row["gain"] for row in rows)
    lines = [["Model", *(COLUMNS[column][0] for column in columns), *["AUC gain (95% interval)"] * gains]]
    lines.append(["---", *["---:"] * (len(lines[0]) - 1)])
    lines += [
        [_text(row["label"]), *(_cell(row, column) for column in columns), *[_gain(row["gain"])] * gains]
        for row in rows
    ]
    return ["| " + " | ".join(cells) + " |" for cells in lines]


def markdown(results: dict[str, Any]) -> str:
    """`results` is what results.json holds."""
    ran, folds = results["folds_run"], results["folds"]
    which = f"All {folds} folds" if len(ran) == folds else f"Only fold {', '.join(map(str, ran))} of {folds}"
    spread = " Each figure is the mean ± the standard deviation over folds." if len(ran) > 1 else ""
    blocks = [
        "# The papers' experiments",
        f"{which}, split by student, with seed {results['seed']} and an epoch limit of {results['epochs']}. "
        f"GOOD samples {results['sampling_steps']} steps. Run on: {', '.join(results['devices'])}.{spread}",
        "A gain is over the same backbone with no plug-in, on the same folds. Its interval comes from "
        f"{RESAMPLES:,} paired resamples of the test students, and leaves out the training seed's effect.",
    ]
    for name, part in results["parts"].items():
        blocks.append(f"## {part['title']}")
        for log in results["logs"]:
            rows = [row for row in part["rows"] if row["log"] == log]
            scored = sum(fold["answers"] for fold in rows[0]["folds"])
            blocks += [
                f"### {_text(log)}",
                f"Protocol `{part['protocol']}`, {scored:,} test answers.",
                "\n".join(_table(rows, PARTS[name].columns)),
            ]
        blocks.append(f"![{part['title']}]({part['plot']})")
    return "\n\n".join(blocks) + "\n"
