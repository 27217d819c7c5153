"""`cross_validate`: one model's metrics over folds of students."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from goodfast.errors import require_whole_number
from goodfast.evaluation.runs import finish, runs_over_folds
from goodfast.evaluation.scores import Scores
from goodfast.evaluation.split_log import SplitLog
from goodfast.inference import metrics
from goodfast.splits import ByStudent
from goodfast.tracer import Tracer


def cross_validate(
    tracer: Tracer,
    log: Any,
    *,
    protocol: str = "full",
    folds: int = 5,
    fold: int | Sequence[int] | None = None,
    jobs: int = 1,
    **reading: Any,
) -> dict[str, Any]:
    """Train a new model on each fold of students, and score it on the students left out.

    For other splits, several seeds or several models, use `compare`.

    Args:
        tracer: Gives the parameters of the new models. Its seed decides the folds too.
        log: A path or a DataFrame.
        protocol: Which answers are used and scored: "full", "paper" or "pykt".
        folds: How many folds the students are split into.
        fold: Run only this fold or these folds, counting from 0.
        jobs: How many folds train at once, each in its own process.
        reading: `read_log`'s options.

    Returns:
        The mean of each metric over folds, the AUC's interval, and each fold's figures in `folds`.
    """
    tracer.settings.check()
    require_whole_number("jobs", jobs, 1)
    split = ByStudent(folds, tracer.seed)
    divided = SplitLog(log, tracer.settings.reading_options() | reading, split, protocol, fold)
    runs = runs_over_folds(tracer.settings.backbone_name, tracer.settings, divided, reading)
    finished = finish(runs, None, jobs)
    outcomes = [finished[run.key] for run in runs]

    scores, each = Scores(divided, {tracer.seed: outcomes}), [outcome.figures for outcome in outcomes]
    probability = np.concatenate([outcome.arrays["probability"] for outcome in outcomes])
    correct = np.concatenate([divided.first.test.correct[run.fold.test] for run in runs])
    pooled, auc = metrics.score(probability, correct), scores.auc()
    steps = [figures["sampling_steps"] for figures in each if figures["sampling_steps"]]
    return {
        "auc": auc.value,
        "auc_low": auc.low,
        "auc_high": auc.high,
        **{name: scores.mean(name) for name in metrics.METRICS if name != "auc"},
        "answers": pooled["answers"],
        "auc_std": scores.spread("auc"),
        "pooled_ece": pooled["ece"],
        **{name: each[0][name] for name in ("backbone", "plugin", "protocol")},
        "sampling_steps": max(steps, default=None),
        "seed": tracer.seed,
        "folds": each,
    }
