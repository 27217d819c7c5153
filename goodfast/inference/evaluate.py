"""Scores a fitted model on a log, alone or against another fitted model."""

from typing import Any

import numpy as np

from goodfast.data.log import Log
from goodfast.errors import DataError, require_whole_number
from goodfast.fitted import Fitted
from goodfast.inference import metrics
from goodfast.inference.bulk.ahead import asked_early
from goodfast.inference.bulk.whole_log import predict_log
from goodfast.inference.intervals import auc_gain, auc_interval, log_loss_gain, resampled_auc
from goodfast.inference.unseen import honest_test


def probabilities(
    fitted: Fitted, log: Log, wanted: np.ndarray | None = None, steps_ahead: int = 1
) -> np.ndarray:
    """The chance of a right answer for each of the log's rows, or for each `wanted` one, on the CPU.

    Each is predicted without the `steps_ahead - 1` answers that come just before it.
    """
    require_whole_number("steps_ahead", steps_ahead, 1)
    wanted = np.ones(len(log), bool) if wanted is None else wanted
    if steps_ahead > 1:
        log, wanted = asked_early(log, wanted, steps_ahead)
    return predict_log(fitted, log, wanted)


def describe(fitted: Fitted, protocol: str) -> dict[str, Any]:
    """The keys with which every result says what was measured."""
    plan = fitted.model.plan
    names = {"backbone": plan.backbone_name, "plugin": plan.plugin_name}
    return {**names, "protocol": protocol, "sampling_steps": fitted.model.sampling_steps}


def describe_training(fitted: Fitted) -> dict[str, Any]:
    """`describe`, with how long training ran and the validation AUC of its best epoch."""
    epochs = {"epochs": len(fitted.curve), "best_epoch": fitted.best_epoch}
    return {**describe(fitted, "full"), **epochs, "validation_auc": fitted.validation_auc}


def score(probability: np.ndarray, correct: np.ndarray, student: np.ndarray) -> dict[str, Any]:
    """Every metric of these answers, with the 95% interval of the AUC as `auc_low` and `auc_high`."""
    scores = metrics.score(probability, correct)
    auc = auc_interval([resampled_auc(probability, correct, student)], correct)
    return {"auc": scores["auc"], "auc_low": auc.low, "auc_high": auc.high} | scores


def require_same_answers(log: Log, other: Log) -> None:
    """Raise `DataError` unless two readings of one source give the same answers in the same order."""
    columns = ("student", "correct", "answer_of_row")
    if not all(np.array_equal(getattr(log, name), getattr(other, name)) for name in columns):
        raise DataError(
            "The models read this log as different answers, or in a different order, so they cannot be "
            "compared answer by answer. Give reading options, such as columns or pass_mark, for all alike."
        )


def evaluate(
    fitted: Fitted,
    log: Log,
    include_trained: bool,
    against: tuple[Fitted, Log] | None = None,
    steps_ahead: int = 1,
    trained_on: str | None = None,
) -> dict[str, Any]:
    """The model's metrics on the answers that it was not trained on, or on all if `include_trained`.

    `against` is a second model, with the same log as that model reads it. Then both are scored on the
    answers that neither was trained on, and the result also has the first model's gain.
    """
    models, wanted = [(fitted, log)], log.answered
    if against is not None:
        require_same_answers(log, against[1])
        models.append(against)
    for model, reading in models:
        model.warn_of_unknown_questions(reading)
    if not include_trained:
        for i, (model, reading) in enumerate(models):
            model, unseen = honest_test(model, reading, trained_on)
            models[i], wanted = (model, reading), wanted & unseen
    left_out = int(log.answered.sum() - wanted.sum())
    if not wanted.any():
        raise DataError(
            f"{'One model or the other' if against else 'The model'} was trained on all {left_out:,} answers "
            "in this log. To score them anyway, pass --all (all=True in Python). If they are new answers, "
            "pass --trained-on none."
            if left_out
            else "The log has no answered rows to score."
        )
    predicted = [probabilities(*each, wanted, steps_ahead) for each in models]
    answers = log.correct[wanted], log.student[wanted]
    gains = _gains(predicted[0], predicted[1], *answers) if against else {}
    return {**score(predicted[0], *answers), **gains, "left_out": left_out, **describe(fitted, "full")}


def _gains(new: np.ndarray, old: np.ndarray, correct: np.ndarray, student: np.ndarray) -> dict[str, Any]:
    theirs = metrics.score(old, correct)
    auc, loss = (gain(new, old, correct, student) for gain in (auc_gain, log_loss_gain))
    return {
        "against_auc": theirs["auc"],
        "against_kl": theirs["kl"],
        **{"gain": auc.value, "gain_low": auc.low, "gain_high": auc.high, "p_value": auc.p_value},
        **{"kl_gain": loss.value, "kl_gain_low": loss.low, "kl_gain_high": loss.high},
        "verdict": "better" if auc.low > 0 else "worse" if auc.high < 0 else "undecided",
    }
