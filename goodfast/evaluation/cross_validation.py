"""Cross-validation by student."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from joblib import Parallel, delayed

from goodfast.checkpoint.fitted import Fitted
from goodfast.data.log import Log
from goodfast.data.splits import tested_in_fold, under_protocol
from goodfast.errors import ArgumentError
from goodfast.inference import metrics
from goodfast.inference.evaluate import describe, probabilities
from goodfast.io.read import read_log
from goodfast.io.summary import log_reading_notes
from goodfast.settings import Settings
from goodfast.training.fit import fit


@dataclass(frozen=True)
class Fold:
    fitted: Fitted
    test: Log
    probability: torch.Tensor  # for each answer of `test`
    figures: dict[str, Any]


def run_fold(log: Log, settings: Settings, protocol: str, folds: int, fold: int) -> Fold:
    """Train without one fold's students, and score them. `log` is already `under_protocol`."""
    began = time.perf_counter()
    tested = tested_in_fold(log, folds, fold, settings.seed)
    # The share is of all students: 70/10/20 with five folds.
    share = min(settings.validation_share * folds / (folds - 1), 0.5)
    fitted = fit(log.select(~tested), replace(settings, validation_share=share), {})
    test = log.select(tested)
    probability = probabilities(fitted, test)
    figures = {
        "fold": fold,
        **metrics.score(probability, torch.from_numpy(test.correct)),
        **describe(fitted, protocol),
        "validation_auc": fitted.validation_auc,
        "epochs": len(fitted.curve),
        "parameters": sum(p.numel() for p in fitted.model.parameters()),
        "seconds": time.perf_counter() - began,
    }
    return Fold(fitted, test, probability, figures)


def choose_folds(folds: int, fold: int | Sequence[int] | None) -> list[int]:
    if folds < 2:
        raise ArgumentError(f"folds must be at least 2, not {folds}.")
    chosen = list(range(folds)) if fold is None else np.unique(fold).tolist()
    if not chosen or not set(chosen) <= set(range(folds)):
        raise ArgumentError(f"fold must be from 0 to {folds - 1}, not {fold}.")
    return chosen


def _scores(*arguments: Any) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    result = run_fold(*arguments)
    return result.figures, result.probability.numpy(), result.test.correct


def cross_validate(
    tracer: Settings,
    log: Any,
    *,
    protocol: str = "full",
    folds: int = 5,
    fold: int | Sequence[int] | None = None,
    jobs: int = 1,
    **reading: Any,
) -> dict[str, Any]:
    """Means over folds of `evaluate`'s metrics, for new models with the parameters of `tracer`.

    `fold` runs only that fold, counting from 0. `jobs` folds run at once, each in its own process.
    """
    tracer.check()
    chosen = choose_folds(folds, fold)
    if jobs < 1:
        raise ArgumentError(f"jobs must be at least 1, not {jobs}.")
    answers = under_protocol(log_reading_notes(read_log(log, **tracer.reading_options() | reading)), protocol)
    work = (delayed(_scores)(answers, tracer, protocol, folds, k) for k in chosen)
    each, probability, correct = zip(*Parallel(min(jobs, len(chosen)), max_nbytes=None)(work), strict=True)
    pooled = metrics.score(
        torch.from_numpy(np.concatenate(probability)), torch.from_numpy(np.concatenate(correct))
    )
    steps = [figures["sampling_steps"] for figures in each if figures["sampling_steps"]]
    return {
        **{name: float(np.mean([figures[name] for figures in each])) for name in metrics.METRICS},
        "answers": pooled["answers"],
        "auc_std": float(np.std([figures["auc"] for figures in each], ddof=1)) if len(each) > 1 else None,
        "pooled_ece": pooled["ece"],
        **{name: each[0][name] for name in ("backbone", "plugin", "protocol")},
        "sampling_steps": max(steps, default=None),
        "seed": tracer.seed,
        "folds": list(each),
    }
