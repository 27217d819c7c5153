"""Scores the model in use on the answers that have come since it was trained."""

import time
from typing import Any

from goodfast.data.log import Log
from goodfast.fitted import Fitted
from goodfast.inference.evaluate import evaluate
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


def score_by_day(fitted: Fitted, log: Log, store: Store) -> list[dict[str, Any]]:
    """Each day's figures. The latest day's, and those of all days together, are also left for /metrics."""
    result = evaluate(fitted, log, by="day")
    days = [{"day": day["day"], **_figures(day, day["students"])} for day in result["days"]]
    spans = {"since_training": _figures(result, max(day["students"] for day in days))}
    if scored := [day for day in days if day["day"] and day["auc"] is not None]:
        spans["latest_day"] = scored[-1]
    with store.writing() as transaction:
        transaction.set_fact(SCORES_FACT, {"time": time.time(), "spans": spans})
    return days


def _figures(scores: dict[str, Any], students: int) -> dict[str, Any]:
    """The figures of one student's answers would tell their marks, so they are left out."""
    figures = {name: scores.get(key) if students > 1 else None for name, key in _NAMES.items()}
    return json_ready({"answers": scores["answers"], "students": students, **figures})
