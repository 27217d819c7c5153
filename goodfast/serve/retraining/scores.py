"""Scores the model in use on the answers that have come since it was trained."""

import time
from typing import Any

import numpy as np

from goodfast.data.log import Log
from goodfast.inference.evaluate import by_day
from goodfast.json_values import json_ready
from goodfast.serve.store.database import Store
from goodfast.serve.store.tables import SCORES_FACT

_NAMES = {
    "auc": "auc",
    "log_loss": "kl",
    "calibration_error": "ece",
    "predicted": "predicted",
    "observed": "observed",
}


def score_by_day(chances: np.ndarray, log: Log, rows: np.ndarray, store: Store) -> list[dict[str, Any]]:
    """Each day's figures for these rows of the log, given the chance that was predicted for each of them.

    The latest day's, and those of all days together, are also left for /metrics.
    """
    answers, no_times = (chances, log.correct[rows], log.student[rows]), np.full(len(chances), np.nan)
    times = no_times if log.timestamp is None else log.timestamp[rows]
    days = [{"day": day["day"], **_figures(day)} for day in by_day(*answers, times)]
    [as_one_day] = by_day(*answers, no_times)
    spans = {"since_training": _figures(as_one_day)}
    if scored := [day for day in days if day["day"] and day["auc"] is not None]:
        spans["latest_day"] = scored[-1]
    with store.writing() as transaction:
        transaction.set_fact(SCORES_FACT, {"time": time.time(), "spans": spans})
    return days


def _figures(scores: dict[str, Any]) -> dict[str, Any]:
    """The figures of one student's answers would tell their marks, so they are left out."""
    students = scores["students"]
    figures = {name: scores[key] if students > 1 else None for name, key in _NAMES.items()}
    return json_ready({"answers": scores["answers"], "students": students, **figures})
