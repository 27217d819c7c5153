"""A first run that needs no data."""

import logging
import time
from typing import Any

from goodfast.data.simulate import simulate
from goodfast.inference.evaluate import evaluate, repeats_note
from goodfast.io.read import read_log
from goodfast.settings import Settings
from goodfast.training.fit import fit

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
MODELS: list[dict[str, Any]] = [{}, _QUICK, {**_QUICK, "plugin": "good"}]


def run_demo(device: str = "auto") -> list[dict[str, Any]]:
    """Train the default model, and GOOD beside its backbone, and score them on students they never saw."""
    school = simulate(STUDENTS, answers=30)
    tested = school["user_id"].isin(school["user_id"].unique()[:TESTED])
    logger.info(
        f"Simulated {len(school):,} answers: {STUDENTS - TESTED} students to learn from, {TESTED} to test."
    )
    train, test, results = read_log(school[~tested]), read_log(school[tested]), []
    if repeats := int(test.repeat.sum()):
        logger.info(repeats_note(repeats))
    for options in MODELS:
        began = time.perf_counter()
        scores = evaluate(fit(train, Settings(**options, device=device)), test, include_trained=False)
        shown = ("backbone", "plugin", "protocol", "sampling_steps", "auc", "acc", "rmse")
        results.append(
            {name: scores[name] for name in shown} | {"seconds": round(time.perf_counter() - began)}
        )
    return results
