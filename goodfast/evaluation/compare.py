"""`compare`: train several models on the same folds, and score them on the same answers."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from numbers import Real
from typing import Any

import numpy as np

from goodfast.data.splits import PROTOCOLS
from goodfast.errors import ArgumentError, DataError, require_choice, require_whole_number
from goodfast.evaluation.comparison import Comparison, Design
from goodfast.evaluation.kept_runs import results_folder
from goodfast.evaluation.results import Group, keys_text
from goodfast.evaluation.runs import finish, runs_over_folds
from goodfast.evaluation.scores import Scores
from goodfast.evaluation.search import Search, tracer_named
from goodfast.evaluation.split_log import SplitLog, as_list, named_logs
from goodfast.hardware import choose_device
from goodfast.settings import Settings
from goodfast.splits import ByStudent, Given, Split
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
    train_share: float | Sequence[float] = 1,
    keep_models: bool = False,
    trained_on: str | None = None,
    out: str | os.PathLike | None = None,
    jobs: int | None = None,
    **reading: Any,
) -> Comparison:
    """Train every model on every fold with every seed, and test each against the first.

    Args:
        models: A dict from names to models, or a list of models. A model is a `KnowledgeTracer`, whose
            parameters are used for new models, a name such as "akt" or "akt+good", or a `Search`.
        logs: A log, a list of logs, or a dict from names to logs.
        split: One of `goodfast.splits`. The default is `ByStudent(folds=5, seed=0)`.
        seeds: How many training seeds, counting up from each tracer's own, or a list of seeds.
        protocol: Which answers are used and scored: "full", "paper" or "pykt".
        fold: Run only this fold or these folds, counting from 0.
        steps_ahead: Predict each answer with the `steps_ahead - 1` answers before it hidden.
        train_share: Train on only this share of the students. Several shares give a learning curve.
        keep_models: Keep every trained model, for `Comparison.model`.
        trained_on: Which answers of a test log are in the training log, as for `evaluate`.
        out: A folder that keeps finished runs, so that a second call makes only the missing ones.
        jobs: How many runs train at once, each in its own process. By default, one for each core.
        reading: `read_log`'s options, for every model.

    Returns:
        The `Comparison`, with its `table` and `predictions`.
    """
    split = ByStudent() if split is None else split
    if not isinstance(split, Split):
        raise ArgumentError(f"split must be one of goodfast.splits, such as ByStudent(5), not {split!r}.")
    require_choice("protocol", protocol, PROTOCOLS)
    require_whole_number("steps_ahead", steps_ahead, 1)
    if jobs is not None:
        require_whole_number("jobs", jobs, 1)
    named, shares = _named_models(models), _checked_shares(train_share)
    settings = {name: model.settings for name, model in named.items()}
    searches = {name: model for name, model in named.items() if isinstance(model, Search)}
    seeded = {name: _with_each_seed(each, seeds) for name, each in settings.items()}
    baseline, first = next(iter(settings.items()))
    if any(each.validation_share != first.validation_share for each in settings.values()):
        raise ArgumentError("Every model must learn from the same answers, so give all one validation_share.")
    sources, test_log = named_logs(logs), split.test if isinstance(split, Given) else None
    folder = None if out is None else results_folder(out, [*sources.values(), test_log])

    divided, (options, *others) = {}, [each.reading_options() | reading for each in settings.values()]
    for log, source in sources.items():
        try:
            divided[log] = SplitLog(source, options, split, protocol, fold, trained_on, others)
        except DataError as error:
            error.args = (f"{log}: {error}",) if len(sources) > 1 else error.args
            raise
    keys = {
        (log, share): ({"log": log} if len(divided) > 1 else {})
        | ({"train_share": share} if shares != [1] else {})
        for log, share in product(divided, shares)
    }
    runs = {}
    for (log, share), name in product(keys, named):
        choices = searches[name].choices() if name in searches else ()
        how = {"steps_ahead": steps_ahead, "choices": choices, "keep_model": keep_models}
        how["group"] = keys_text(keys[log, share])
        runs[log, share, name] = {
            each.seed: runs_over_folds(name, each, divided[log], reading, share, **how)
            for each in seeded[name]
        }
    outcomes = finish(
        (run for seed in runs.values() for folds in seed.values() for run in folds), folder, jobs
    )

    groups = []
    for (log, share), its_keys in keys.items():
        each = divided[log]
        scores = {
            name: Scores(
                each,
                {seed: [outcomes[r.key] for r in folds] for seed, folds in runs[log, share, name].items()},
            )
            for name in named
        }
        groups.append(Group(log, each, each.for_training(first.validation_share, share), its_keys, scores))
    return Comparison(groups, baseline, Design(settings, searches, steps_ahead))


def _named_models(models: Any) -> dict[str, Tracer | Search]:
    given = list(models.values()) if isinstance(models, Mapping) else as_list(models)
    given = [tracer_named(model) if isinstance(model, str) else model for model in given]
    if not given or not all(isinstance(model, Tracer | Search) for model in given):
        raise ArgumentError(
            'The models to compare are KnowledgeTracers, Searches or names, as in {"mine": '
            'KnowledgeTracer(Mine), "akt": "akt"}. They come before the log.'
        )
    names = [str(name) for name in (models if isinstance(models, Mapping) else map(_label, given))]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ArgumentError(f"Two models are called {repeated[0]!r}. Give a dict with a name for each.")
    return dict(zip(names, given, strict=True))


def _label(model: Tracer | Search) -> str:
    label = f"{model.settings.backbone_name}+{model.settings.plugin_name}".removesuffix("+none")
    return f"{label} (tuned)" if isinstance(model, Search) else label


def _checked_shares(train_share: Any) -> list[float]:
    shares = as_list(train_share.tolist() if isinstance(train_share, np.ndarray) else train_share)
    if not shares or not all(isinstance(share, Real) and 0 < float(share) <= 1 for share in shares):
        raise ArgumentError(f"train_share takes shares above 0 and at most 1, not {train_share!r}.")
    return sorted(set(map(float, shares)))


def _with_each_seed(model: Settings, seeds: Any) -> list[Settings]:
    """The model's settings under each seed, all checked, so that no mistake waits for hours of training."""
    model.check()
    choose_device(model.device)
    if not isinstance(seeds, list | tuple | range | np.ndarray):
        require_whole_number("seeds", seeds, 1)
        seeds = range(model.seed, model.seed + seeds)
    if not len(seeds) or len(set(seeds)) < len(seeds):
        raise ArgumentError(f"seeds must be a number, or a list of different seeds, not {seeds!r}.")
    result = [replace(model, seed=seed) for seed in seeds]
    for settings in result:
        settings.check()
    return result
