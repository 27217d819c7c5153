"""A run trains one model on one fold and scores it."""

import json
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch

import goodfast
from goodfast.checkpoint import packing
from goodfast.cores import single_threaded
from goodfast.data.log import Log
from goodfast.data.splits import scored_by
from goodfast.errors import DataError
from goodfast.evaluation.identity import behaviour, spelled_out
from goodfast.evaluation.kept_runs import RUNS_FOLDER, Outcome, make_runs_folder
from goodfast.evaluation.split_log import Reading, SplitLog
from goodfast.evaluation.workers import as_they_finish, in_worker
from goodfast.fitted import Fitted
from goodfast.inference import metrics
from goodfast.inference.evaluate import describe, probabilities
from goodfast.inference.probed_model import require_causal_on
from goodfast.json_values import json_ready
from goodfast.models import registry
from goodfast.progress import bars_hidden
from goodfast.settings import Settings
from goodfast.splits import Fold
from goodfast.training.fit import fit_fold
from goodfast.training.inputs import choose_inputs
from goodfast.training.loop import merit

logger = logging.getLogger("goodfast")

# Takes more from a trained model than its predictions: it is given the model and the tested students' log.
Probe = Callable[[Fitted, Log], dict[str, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Run:
    """One model, with one seed, on one fold of one log."""

    name: str
    settings: Settings
    reading: Reading
    number: int
    fold: Fold
    repeats: np.ndarray  # the tested answers that are repeats, whether or not the protocol scores them
    protocol: str
    steps_ahead: int = 1
    probe: Probe | None = None
    choices: tuple[dict[str, Any], ...] = ()  # the parameters of each trial of a search
    keep_model: bool = False
    group: str = ""  # what tells it from the same model's runs on other logs or train shares

    @property
    def candidates(self) -> list[Settings]:
        """The settings of each model that the run trains."""
        return [self.settings.with_params(choice) for choice in self.choices or [{}]]

    @property
    def has_own_backbone(self) -> bool:
        """Whether it trains code that is not goodfast's."""
        return any(registry.is_own(each.backbone) for each in self.candidates)

    @cached_property
    def key(self) -> str:
        """A hash of all that can be seen to decide the outcome."""
        fold = self.fold
        return _hash(
            goodfast.__version__,
            [spelled_out(each) for each in self.candidates],
            # Two of a user's classes can share their name and their code, if one function makes both.
            self.name if self.has_own_backbone else None,
            self.reading.fingerprints,
            [fold.train, fold.test, fold.validation, self.repeats],
            [self.number, self.protocol, self.steps_ahead, self.probe and self.probe.__name__, self.choices],
        )

    def execute(self, file: Path | None) -> Outcome:
        """Train and score, and keep the outcome in `file`."""
        began, log = time.perf_counter(), self.reading.test
        with bars_hidden(not self._shows_progress):
            fitted, settings, search = self._train()
            students = np.isin(log.student, log.student[self.fold.test | self.repeats])
            log, scored, repeats = log.select(students), self.fold.test[students], self.repeats[students]
            require_causal_on(fitted, log)
            wanted = scored | repeats
            probability = probabilities(fitted, log, wanted, self.steps_ahead)
        arrays = {
            "probability": probability[scored[wanted]],
            **(self.probe(fitted, log) if self.probe else {}),
        }
        figures = {
            "fold": self.number,
            **metrics.score(arrays["probability"], log.correct[scored]),
            "repeats": int(repeats.sum()),
            "repeat_auc": metrics.auc(probability[repeats[wanted]], log.correct[repeats]),
            **describe(fitted, self.protocol),
            **_training_figures(fitted, settings),
            "seconds": time.perf_counter() - began,
            **search,
        }
        outcome = Outcome(figures, arrays, packing.pack(fitted, settings) if self.keep_model else None)
        return outcome if file is None else outcome.keep(file)

    @property
    def _shows_progress(self) -> bool:
        return self.settings.progress and not in_worker.get()  # several bars would write over one another

    def _fit(self, settings: Settings) -> Fitted:
        settings = replace(settings, progress=self._shows_progress)
        return fit_fold(self.reading.train, self.fold, settings, self.protocol, with_mastery=self.keep_model)

    def _train(self) -> tuple[Fitted, Settings, dict[str, Any]]:
        """The model and its settings. A search takes the best on validation, and adds a record of that."""
        if not self.choices:
            return self._fit(self.settings), self.settings, {}
        log, held = self.reading.train, self.fold.validation
        if held is None or not (judged := held & scored_by(log, self.protocol)).any():
            raise DataError(
                f"Fold {self.number} has no validation answers, so a Search has nothing to go by."
            )
        known = (self.fold.train | held) & np.isin(log.student, log.student[held])
        log, judged = log.select(known), judged[known]
        trials, best = [], None
        for number, settings in enumerate(self.candidates):
            fitted = self._fit(settings)
            answers = probabilities(fitted, log, judged, self.steps_ahead), log.correct[judged]
            auc = metrics.auc(*answers)
            trials.append(json_ready(self.choices[number]) | {"validation_auc": auc})
            score = merit(auc, metrics.log_loss(*answers))
            if best is None or score > best[0]:
                best = score, number, fitted, settings
        assert best is not None
        _, number, fitted, settings = best
        record = {"chosen": json_ready(self.choices[number]), "trial": number, "trials": trials}
        return fitted, settings, record | {"validation_auc": trials[number]["validation_auc"]}


def _training_figures(fitted: Fitted, settings: Settings) -> dict[str, Any]:
    model, epochs = fitted.module, len(fitted.curve)
    return {
        "validation_auc": fitted.validation_auc,
        "epochs": epochs,
        "at_epoch_limit": epochs == settings.epochs
        and epochs - fitted.best_epoch < settings.recipe().patience,
        "pretrained": settings.pretrained_weights() is not None,
        "parameters": sum(p.numel() for p in model.parameters()),
        "epoch_seconds": float(np.median([epoch["seconds"] for epoch in fitted.curve])) if epochs else None,
        "caveat": model.plan.backbone.caveat(model.plan.sizes),
        "device": torch.cuda.get_device_name(model.device) if model.device.type == "cuda" else "CPU",
    }


def _hash(*parts: Any) -> str:
    return sha256(json.dumps(parts, sort_keys=True, default=joblib.hash).encode()).hexdigest()[:24]


def runs_over_folds(
    name: str, settings: Settings, log: SplitLog, reading: dict[str, Any], train_share: float = 1, **how: Any
) -> list[Run]:
    """A model's run on each fold of the log.

    The `reading` options go before the model's own, and `how` holds the optional fields of `Run`.
    """
    read, folds = (
        log.read(settings.reading_options() | reading),
        log.for_training(settings.validation_share, train_share),
    )
    return [
        Run(name, settings, read, number, fold, log.repeats[number], log.protocol, **how)
        for number, fold in folds.items()
    ]


@single_threaded()
def finish(runs: Iterable[Run], folder: Path | None, jobs: int | None) -> dict[str, Outcome]:
    """The outcome for each run's key. Those that `folder` does not hold yet are made, `jobs` at a time."""
    needed = {run.key: run for run in runs}
    files, outcomes = {}, {}
    if folder is not None:
        make_runs_folder(folder)
        files = {
            key: folder / RUNS_FOLDER / f"{name}.safetensors" for key, name in _file_names(needed).items()
        }
        outcomes = {
            key: kept for key, run in needed.items() if (kept := Outcome.read(files[key], run.keep_model))
        }
    if outcomes:
        names = ", ".join(dict.fromkeys(repr(needed[key].name) for key in outcomes))
        logger.warning("Reusing %d of %d runs from %s (%s).", len(outcomes), len(needed), folder, names)

    # Fold by fold, so that a model that cannot train fails before the others have run for hours.
    missing = sorted((run for key, run in needed.items() if key not in outcomes), key=_turn)
    work = [partial(run.execute, files.get(run.key)) for run in missing]
    for count, (place, outcome) in enumerate(as_they_finish(work, jobs), 1):
        run = missing[place]
        outcomes[run.key] = outcome
        about = f"{run.name!r}{run.group and f' on {run.group}'}, seed {run.settings.seed}, fold {run.number}"
        logger.info("Run %d of %d (%s): AUC %.4f", count, len(missing), about, outcome.figures["auc"])
    return outcomes


def _turn(run: Run) -> tuple[int, int]:
    return run.settings.seed, run.number


def _file_names(runs: dict[str, Run]) -> dict[str, str]:
    """The name under which each run is kept. For a user's backbone, it covers what the backbone computes."""
    names, behaviours = {}, {}
    for key, run in runs.items():
        model, log = (run.name, run.reading), run.reading.train
        if run.has_own_backbone and model not in behaviours:
            behaviours[model] = [behaviour(s, choose_inputs(log, log.answered, s)[1]) for s in run.candidates]
        names[key] = _hash(key, behaviours.get(model) if run.has_own_backbone else None)
    return names
