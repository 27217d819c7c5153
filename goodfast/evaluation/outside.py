"""Takes another tool's predictions into a comparison, if they are of the very same answers."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from goodfast.errors import ArgumentError, DataError
from goodfast.evaluation.kept_runs import Outcome
from goodfast.evaluation.results import Group
from goodfast.evaluation.scores import Scores
from goodfast.inference import metrics

CAVEAT = "predictions from another tool, whose training and leaks were not checked"


def read_predictions(source: Any) -> pd.DataFrame:
    """A table of predictions, from a DataFrame or from a .csv, .tsv or .parquet file."""
    table = source
    if isinstance(source, str | os.PathLike):
        file = Path(source).expanduser()
        try:
            separator = "\t" if ".tsv" in file.suffixes else ","
            table = pd.read_parquet(file) if file.suffix == ".parquet" else pd.read_csv(file, sep=separator)
        except (OSError, ValueError) as error:
            raise DataError(f"Cannot read predictions from {source}: {error}") from error
    if not (isinstance(table, pd.DataFrame) and {"row", "probability"} <= set(table)):
        raise ArgumentError(
            "Predictions are a table with the columns row and probability, as in result.predictions."
        )
    numbers = table[["row", "probability"]].apply(pd.to_numeric, errors="coerce")
    if not (numbers["probability"].between(0, 1).all() and numbers["row"].notna().all()):
        raise DataError("Each prediction needs a row number, and a probability from 0 to 1.")
    return table.assign(**numbers)


def scores_of(table: pd.DataFrame, group: Group) -> Scores:
    """The scores of the table's predictions for this group. Without a column `seed`, they are one seed."""
    for key, value in group.keys.items():
        if key not in table:
            raise DataError(
                f"This comparison has several values of {key}, so the predictions need that column."
            )
        table = table[table[key].astype(str) == value if isinstance(value, str) else table[key] == value]
    by_seed = (
        dict(list(table.groupby("seed", dropna=False))) if "seed" in table and len(table) else {0: table}
    )
    seeds = max(len(scores.outcomes) for scores in group.scores.values())
    if len(by_seed) not in (1, seeds) and seeds > 1:
        raise DataError(
            f"The predictions have {len(by_seed)} seeds. Give 1, or {seeds} as the other models have."
        )
    return Scores(group.log, {seed: _outcomes(rows, group) for seed, rows in by_seed.items()})


def _outcomes(table: pd.DataFrame, group: Group) -> list[Outcome]:
    log, outcomes = group.log, []
    if (other := ~table["row"].isin(log.rows[np.any([log.tested, *log.repeats.values()], 0)])).any():
        raise _not_the_same(group, f"{other.sum():,} are of rows that are not tested", table["row"][other])
    for number, fold in log.folds.items():
        own = table[table["fold"] == number] if "fold" in table else table
        if (twice := own["row"].duplicated()).any():
            raise _not_the_same(
                group, "some rows are predicted twice in one seed and fold", own["row"][twice]
            )
        rows, repeat_rows = log.rows[fold.test], log.rows[log.repeats[number]]
        own, correct = own.set_index("row"), log.first.test.correct[fold.test]
        probability, of_repeats = (own["probability"].reindex(r).to_numpy(float) for r in (rows, repeat_rows))
        if (missing := np.isnan(probability)).any():
            raise _not_the_same(
                group, f"{missing.sum():,} test answers of fold {number} have none", rows[missing]
            )
        if "correct" in own and (differs := own["correct"].reindex(rows).to_numpy() != correct).any():
            raise _not_the_same(group, f"{differs.sum():,} have another mark than the log", rows[differs])
        figures = {"fold": number, **metrics.score(probability, correct), "repeats": len(repeat_rows)}
        repeat_auc = metrics.auc(of_repeats, log.first.test.correct[log.repeats[number]])
        figures["repeat_auc"] = np.nan if np.isnan(of_repeats).any() else repeat_auc
        outcomes.append(
            Outcome(figures | {"seconds": np.nan, "caveat": CAVEAT}, {"probability": probability})
        )
    return outcomes


def _not_the_same(group: Group, how: str, rows: Any) -> DataError:
    return DataError(
        f"The predictions do not cover the same answers of {group.log_name}: {how}, such as row "
        f"{next(iter(rows))}. Rows count from 0, and result.predictions lists the tested ones."
    )
