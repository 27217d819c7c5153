"""A run trains one model on one fold and scores it. Finished runs are kept, and not made again."""

import inspect
import json
import logging
import os
import sys
import time
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import safetensors
import safetensors.numpy
import torch

import goodfast
from goodfast.checkpoint.packing import MACHINE_SETTINGS
from goodfast.data.log import Log
from goodfast.data.sizes import Sizes
from goodfast.errors import OutputError
from goodfast.evaluation.split_log import Reading, SplitLog
from goodfast.fitted import Fitted
from goodfast.inference import metrics
from goodfast.inference.evaluate import describe, probabilities
from goodfast.io.write import atomic_output, check_output
from goodfast.models import registry
from goodfast.settings import Settings
from goodfast.splits import Fold
from goodfast.training import distributed
from goodfast.training.fit import fit

logger = logging.getLogger("goodfast")
RUNS_FOLDER = "goodfast-runs"  # it also marks its parent as a folder that results may be written in
MOST_VALIDATION_SHARE = 0.5

# Takes more from a trained model than its predictions: it is given the model and the tested students' log.
Probe = Callable[[Fitted, Log], dict[str, np.ndarray]]


@dataclass(frozen=True)
class Outcome:
    """What a finished run leaves: its metrics, and its arrays. `probability` has one for each test answer."""

    figures: dict[str, Any]
    arrays: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Run:
    """One model, with one seed, on one fold of one log."""

    name: str
    settings: Settings
    reading: Reading
    number: int
    fold: Fold
    protocol: str
    steps_ahead: int = 1
    probe: Probe | None = None

    @cached_property
    def key(self) -> str:
        """A hash of all that decides the outcome. It spells out defaults, in case one changes."""
        plan, fold = self.settings.blueprint(Sizes(1, 1, 1, self.settings.window)), self.fold
        names = (field.name for field in fields(Settings) if field.name not in MACHINE_SETTINGS)
        given = {name: _by_contents(getattr(self.settings, name)) for name in names}
        options = {"backbone_options": plan.backbone_options, "plugin_options": plan.plugin_options}
        parts = [
            goodfast.__version__,
            given | options | {"backbone": plan.backbone_name, "plugin": plan.plugin_name},
            asdict(self.settings.recipe()),
            # Two of a user's classes can share their name and their code, if one function makes both.
            None if registry.is_ours(plan.backbone) else [self.name, _code_hash(plan.backbone)],
            self.reading.fingerprints,
            [fold.train, fold.test, fold.validation, fold.validation_scale],
            [self.number, self.protocol, self.steps_ahead, self.probe and self.probe.__name__],
        ]
        return sha256(json.dumps(parts, sort_keys=True, default=joblib.hash).encode()).hexdigest()[:24]

    def execute(self, file: Path | None) -> Outcome:
        """Train and score. The outcome's `file` is whole or absent, whenever the process is stopped."""
        began = time.perf_counter()
        fitted, log = self._train(), self.reading.test
        tested_students = np.isin(log.student, log.student[self.fold.test])
        log, wanted = log.select(tested_students), self.fold.test[tested_students]
        probability = probabilities(fitted, log, wanted, self.steps_ahead)
        model, epoch_seconds = fitted.module, [epoch["seconds"] for epoch in fitted.curve]
        figures = {
            "fold": self.number,
            **metrics.score(probability, log.correct[wanted]),
            **describe(fitted, self.protocol),
            "validation_auc": fitted.validation_auc,
            "epochs": len(fitted.curve),
            "parameters": sum(p.numel() for p in model.parameters()),
            "seconds": time.perf_counter() - began,
            "epoch_seconds": float(np.median(epoch_seconds)) if epoch_seconds else None,
            "caveat": model.plan.backbone.caveat(model.plan.sizes),
            "device": torch.cuda.get_device_name(model.device) if model.device.type == "cuda" else "CPU",
        }
        arrays = {"probability": probability, **(self.probe(fitted, log) if self.probe else {})}
        if file is not None and distributed.rank() == 0:
            write_file(file, safetensors.numpy.save(arrays, {"figures": json.dumps(figures)}))
        return Outcome(figures, arrays)

    def _train(self) -> Fitted:
        log, fold, settings = self.reading.train, self.fold, copy(self.settings)
        scaled = settings.validation_share * fold.validation_scale
        settings.validation_share = min(scaled, MOST_VALIDATION_SHARE)
        validation = None
        if fold.validation is not None:
            history = fold.train & np.isin(log.student, log.student[fold.validation])
            validation = log.select(history | fold.validation)
        return fit(log.select(fold.train), settings, validation=validation, with_mastery=False)


def runs_over_folds(
    name: str,
    settings: Settings,
    log: SplitLog,
    reading: dict[str, Any],
    steps_ahead: int = 1,
    probe: Probe | None = None,
) -> list[Run]:
    """A model's run on each fold of the log. The `reading` options go before the model's own."""
    read = log.read(settings.reading_options() | reading)
    return [
        Run(name, settings, read, number, fold, log.protocol, steps_ahead, probe)
        for number, fold in log.folds.items()
    ]


def _by_contents(value: Any) -> Any:
    """A hash of the file that `value` names, such as a table of questions. Any other value stays as it is."""
    if not isinstance(value, str | os.PathLike):
        return value
    file = Path(os.path.expanduser(value))  # noqa: PTH111 (Path's own method raises on a separator like "~~")
    return sha256(file.read_bytes()).hexdigest() if file.is_file() else value


def _code_hash(backbone: type) -> str:
    """A hash of the file that defines a user's backbone, so that editing the model trains it again."""
    kind = getattr(backbone, "module_type", backbone)
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if file is not None and Path(file).is_file():
        return _by_contents(file)
    # A notebook's class has no file, so its compiled methods stand for it.
    codes = [method.__code__ for method in vars(kind).values() if inspect.isfunction(method)]
    parts = [(c.co_code, c.co_names, [v for v in c.co_consts if not inspect.iscode(v)]) for c in codes]
    return sha256(repr(parts).encode()).hexdigest()


def results_folder(out: str | os.PathLike, inputs: Iterable[Any]) -> Path:
    """`out` as a path, once it is known to be new, empty, or a folder of earlier runs."""
    check_output(out, list(inputs))
    folder = Path(out).expanduser()
    try:
        taken = folder.exists() and not (folder / RUNS_FOLDER).is_dir() and any(folder.iterdir())
    except OSError as error:
        raise OutputError(f"Cannot write results in {out}: {error.strerror}.") from error
    if taken:
        raise OutputError(f"{out} already holds other files. Choose a new or empty folder.")
    return folder


def make_runs_folder(folder: Path) -> None:
    """Create the place for runs in a folder of results, and that folder itself if it is new."""
    try:
        (folder / RUNS_FOLDER).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"Cannot write results in {folder}: {error.strerror}.") from error


def write_file(file: Path, content: bytes) -> None:
    """Write a whole file, or leave what was there."""
    with atomic_output(file) as temporary:
        temporary.write_bytes(content)


def finish(runs: Iterable[Run], folder: Path | None, jobs: int) -> dict[str, Outcome]:
    """The outcome for each run's key. Those that `folder` does not hold yet are made, `jobs` at a time."""
    needed = {run.key: run for run in runs}
    files, outcomes = {}, {}
    if folder is not None:
        make_runs_folder(folder)
        files = {key: folder / RUNS_FOLDER / f"{key}.safetensors" for key in needed}
        outcomes = {key: outcome for key, file in files.items() if (outcome := _read_outcome(file))}
        logger.info("%d of %d runs are already done.", len(outcomes), len(needed))

    # Fold by fold, so that a model that cannot train fails before the others have run for hours.
    missing = sorted((run for key, run in needed.items() if key not in outcomes), key=_turn)
    work = (joblib.delayed(run.execute)(files.get(run.key)) for run in missing)
    pool = joblib.Parallel(max(min(jobs, len(missing)), 1), max_nbytes=None, return_as="generator")
    for count, (run, outcome) in enumerate(zip(missing, pool(work), strict=True), 1):
        outcomes[run.key] = outcome
        about = f"{run.name!r}, seed {run.settings.seed}, fold {run.number}"
        logger.info("Run %d of %d (%s): AUC %.4f", count, len(missing), about, outcome.figures["auc"])
    return outcomes


def _turn(run: Run) -> tuple[int, int]:
    return run.settings.seed, run.number


def _read_outcome(file: Path) -> Outcome | None:
    """None if the run has yet to be made, or its file is damaged."""
    try:
        with safetensors.safe_open(file, "numpy") as stored:
            return Outcome(json.loads(stored.metadata()["figures"]), stored.get_tensors())
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError):
        return None
