"""A first run that needs no data."""

import logging
import time
from typing import Any

from goodfast.data.simulate import simulate
from goodfast.tracer import Tracer

logger = logging.getLogger("goodfast")
STUDENTS, TESTED = 400, 100
# Few epochs at a high rate keep it short. The two qdkt rows differ in the plug-in alone.
_QUICK: dict[str, Any] = {
    "backbone": "qdkt",
    "d_model": 32,
    "epochs": 8,
    "learning_rate": 5e-3,
    "batch_size": 16,
}
MODELS: list[dict[str, Any]] = [{"epochs": 12}, _QUICK, {**_QUICK, "plugin": "good"}]


def run_demo(device: str = "auto") -> list[dict[str, Any]]:
    """Train the default model, and GOOD beside its backbone, and score them on students they never saw."""
    school = simulate(STUDENTS, answers=30)
    tested = school["user_id"].isin(school["user_id"].unique()[:TESTED])
    logger.info(
        f"Simulated {len(school):,} answers: {STUDENTS - TESTED} students to learn from, {TESTED} to test."
    )
    results = []
    for options in MODELS:
        began = time.perf_counter()
        scores = Tracer(**options, device=device).fit(school[~tested]).evaluate(school[tested])
        shown = ("backbone", "plugin", "protocol", "sampling_steps", "auc", "acc", "rmse")
        results.append(
            {name: scores[name] for name in shown} | {"seconds": round(time.perf_counter() - began)}
        )
    return results
