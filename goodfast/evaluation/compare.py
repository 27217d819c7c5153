"""`compare`: train several models on the same folds, and score them on the same answers."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from goodfast.data.splits import PROTOCOLS
from goodfast.errors import ArgumentError, DataError, require_choice, require_whole_number
from goodfast.evaluation.comparison import Comparison
from goodfast.evaluation.runs import finish, results_folder, runs_over_folds
from goodfast.evaluation.scores import Scores
from goodfast.evaluation.split_log import SplitLog, as_list, named_logs
from goodfast.hardware import choose_device
from goodfast.settings import Settings
from goodfast.splits import ByStudent, Split
from goodfast.tracer import Tracer


def compare(
    models: Any,
    logs: Any,
    *,
    split: Split | None = None,
    seeds: int | Sequence[int] = 3,
    protocol: str = "full",
    fold: int | Sequence[int] | None = None,
    steps_ahead: int = 1,
    out: str | os.PathLike | None = None,
    jobs: int = 1,
    **reading: Any,
) -> Comparison:
    """Train every model on every fold with every seed, and test each against the first.

    Args:
        models: A dict from names to models, or a list of models. A model is a `KnowledgeTracer`, whose
            parameters are used for new models, or a name such as "akt" or "akt+good".
        logs: A log, a list of logs, or a dict from names to logs.
        split: One of `goodfast.splits`. The default is `ByStudent(folds=5, seed=0)`.
        seeds: How many training seeds, counting up from each tracer's own, or a list of seeds.
        protocol: Which answers are used and scored: "full", "paper" or "pykt".
        fold: Run only this fold or these folds, counting from 0.
        steps_ahead: Predict each answer with the `steps_ahead - 1` answers before it hidden.
        out: A folder that keeps finished runs, so that a second call makes only the missing ones.
        jobs: How many runs train at once, each in its own process.
        reading: `read_log`'s options, for every model.

    Returns:
        The `Comparison`, with its `table` and `predictions`.
    """
    split = ByStudent() if split is None else split
    if not isinstance(split, Split):
        raise ArgumentError(f"split must be one of goodfast.splits, such as ByStudent(5), not {split!r}.")
    require_choice("protocol", protocol, PROTOCOLS)
    require_whole_number("steps_ahead", steps_ahead, 1)
    require_whole_number("jobs", jobs, 1)
    seeded = {name: _with_each_seed(model, seeds, jobs) for name, model in _named_models(models).items()}
    sources = named_logs(logs)
    folder = None if out is None else results_folder(out, sources.values())

    first_options = next(iter(seeded.values()))[0].reading_options() | reading
    divided = {}
    for name, source in sources.items():
        try:
            divided[name] = SplitLog(source, first_options, split, protocol, fold)
        except DataError as error:
            error.args = (f"{name}: {error}",) if len(sources) > 1 else error.args
            raise
    runs = {
        (log, name): {
            each.seed: runs_over_folds(name, each, divided[log], reading, steps_ahead) for each in model
        }
        for log in divided
        for name, model in seeded.items()
    }
    outcomes = finish(
        (run for seed in runs.values() for folds in seed.values() for run in folds), folder, jobs
    )
    scores: dict[str, dict[str, Scores]] = {log: {} for log in divided}
    for (log, name), by_seed in runs.items():
        finished = {seed: [outcomes[run.key] for run in folds] for seed, folds in by_seed.items()}
        scores[log][name] = Scores(divided[log], finished)
    return Comparison(scores, next(iter(seeded)), steps_ahead)


def tracer_named(name: str) -> Tracer:
    """The tracer that a name such as "akt" or "akt+good" stands for."""
    backbone, _, plugin = name.partition("+")
    return Tracer(backbone.strip(), plugin.strip() or None)


def _named_models(models: Any) -> dict[str, Settings]:
    given = list(models.values()) if isinstance(models, Mapping) else as_list(models)
    tracers = [tracer_named(model) if isinstance(model, str) else model for model in given]
    if not tracers or not all(isinstance(tracer, Tracer) for tracer in tracers):
        raise ArgumentError(
            'The models to compare are KnowledgeTracers or names, as in {"mine": KnowledgeTracer(Mine), '
            '"akt": "akt"}. They come before the log.'
        )
    settings = [tracer.settings for tracer in tracers]
    labels = (f"{t.backbone_name}+{t.plugin_name}".removesuffix("+none") for t in settings)
    names = [str(name) for name in (models if isinstance(models, Mapping) else labels)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ArgumentError(f"Two models are called {repeated[0]!r}. Give a dict with a name for each.")
    return dict(zip(names, settings, strict=True))


def _with_each_seed(model: Settings, seeds: Any, jobs: int) -> list[Settings]:
    """The model's settings under each seed, all checked, so that no mistake waits for hours of training."""
    model.check()
    choose_device(model.device)
    if not isinstance(seeds, list | tuple | range | np.ndarray):
        require_whole_number("seeds", seeds, 1)
        seeds = range(model.seed, model.seed + seeds)
    if not len(seeds) or len(set(seeds)) < len(seeds):
        raise ArgumentError(f"seeds must be a number, or a list of different seeds, not {seeds!r}.")
    values = {field.name: getattr(model, field.name) for field in fields(Settings)}
    values["progress"] &= jobs == 1  # several bars would write over one another
    result = [Settings(**values | {"seed": seed}) for seed in seeds]
    for settings in result:
        settings.check()
    return result
