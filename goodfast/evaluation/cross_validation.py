"""`cross_validate`: one model's metrics over folds of students."""

from collections.abc import Sequence
from typing import Any

from goodfast.errors import ArgumentError, require_whole_number
from goodfast.evaluation.caption import caption
from goodfast.evaluation.results import Group
from goodfast.evaluation.runs import finish, runs_over_folds
from goodfast.evaluation.scores import Scores
from goodfast.evaluation.split_log import SplitLog
from goodfast.splits import ByStudent
from goodfast.tracer import Tracer


def cross_validate(
    tracer: Tracer,
    log: Any,
    *,
    protocol: str = "full",
    folds: int = 5,
    fold: int | Sequence[int] | None = None,
    jobs: int | None = None,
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
        jobs: How many folds train at once, each in its own process. By default, one for each core.
        reading: `read_log`'s options.

    Returns:
        The mean of each metric over folds, the AUC's interval, each fold's figures in `folds`, and the
        `method` in words.
    """
    if not isinstance(tracer, Tracer):
        raise ArgumentError(
            "cross_validate takes a KnowledgeTracer, and then the log. For a Search, use compare."
        )
    settings, name = tracer.settings, tracer.settings.backbone_name
    settings.check()
    if jobs is not None:
        require_whole_number("jobs", jobs, 1)
    divided = SplitLog(
        log, settings.reading_options() | reading, ByStudent(folds, settings.seed), protocol, fold
    )
    runs = runs_over_folds(name, settings, divided, reading)
    finished = finish(runs, None, jobs)
    outcomes = [finished[run.key] for run in runs]

    scores, each = Scores(divided, {settings.seed: outcomes}), [outcome.figures for outcome in outcomes]
    steps = [figures["sampling_steps"] for figures in each if figures["sampling_steps"]]
    return {
        **scores.figures(),
        "repeats": divided.repeat_count,
        "repeat_auc": scores.mean("repeat_auc"),
        "auc_std": scores.spread("auc"),
        "pooled_ece": scores.pooled().mean("ece"),
        **{key: each[0][key] for key in ("backbone", "plugin", "protocol")},
        "sampling_steps": max(steps, default=None),
        "seed": settings.seed,
        "folds": each,
        "method": caption([Group("", divided, divided.folds, {}, {name: scores})], name, 1, {}),
    }
