"""Scores a fitted model on a log."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from goodfast.checkpoint.fitted import Fitted
from goodfast.data.log import Log
from goodfast.errors import DataError
from goodfast.inference import metrics
from goodfast.inference.intervals import auc_interval, resampled_auc
from goodfast.inference.predict import predict


def probabilities(fitted: Fitted, log: Log, wanted: np.ndarray | None = None) -> Tensor:
    """One for each of the log's answers, or for each `wanted` one, on the CPU."""
    wanted = np.ones(len(log), bool) if wanted is None else wanted
    data = fitted.model.dataset(fitted.encode(log), wanted)
    return predict(fitted.model.probability, data).cpu()[torch.from_numpy(wanted)]


def untrained(fitted: Fitted, log: Log) -> np.ndarray:
    """For each of the log's answers, whether it is answered and the model was not trained on it."""
    return log.answered & (log.position >= fitted.record.trained(log)[log.student])


def describe(fitted: Fitted, protocol: str) -> dict[str, Any]:
    """What every result says of itself."""
    plan = fitted.model.plan
    names = {"backbone": plan.backbone_name, "plugin": plan.plugin_name}
    return {**names, "protocol": protocol, "sampling_steps": fitted.model.sampling_steps}


def describe_training(fitted: Fitted) -> dict[str, Any]:
    epochs = {"epochs": len(fitted.curve), "best_epoch": fitted.best_epoch}
    return {**describe(fitted, "full"), **epochs, "validation_auc": fitted.validation_auc}


def score(probability: np.ndarray, correct: np.ndarray, student: np.ndarray) -> dict[str, Any]:
    """Every metric of these answers, with the 95% interval of the AUC as `auc_low` and `auc_high`."""
    scores = metrics.score(torch.from_numpy(probability), torch.from_numpy(correct))
    auc = auc_interval([resampled_auc(probability, correct, student)], correct)
    return {"auc": scores["auc"], "auc_low": auc.low, "auc_high": auc.high} | scores


def evaluate(fitted: Fitted, log: Log, include_trained: bool) -> dict[str, Any]:
    wanted = log.answered if include_trained else untrained(fitted, log)
    left_out = int(log.answered.sum() - wanted.sum())
    if not wanted.any():
        raise DataError(
            f"The model was trained on all {left_out:,} answers in this log. To score them anyway, pass "
            "--all (all=True in Python)."
            if left_out
            else "The log has no answered rows to score."
        )
    scores = score(probabilities(fitted, log, wanted).numpy(), log.correct[wanted], log.student[wanted])
    return {**scores, "left_out": left_out, **describe(fitted, "full")}
