"""Scores a fitted model on a log, alone or against another fitted model."""

from typing import Any

import numpy as np

from goodfast.data.log import Log
from goodfast.errors import DataError, require_choice, require_whole_number
from goodfast.fitted import Fitted
from goodfast.inference import metrics
from goodfast.inference.bulk.ahead import asked_early
from goodfast.inference.bulk.whole_log import predict_log
from goodfast.inference.intervals import auc_gain, auc_interval, clearly_worse, log_loss_gain, resampled_auc
from goodfast.inference.unseen import unseen_by
from goodfast.io.single_values import parse_timestamp
from goodfast.record.overlap import overlap_of

DAY_MS = 86_400_000


class NothingToScore(DataError):
    """The log holds no answer on which the model can be scored."""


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
    plan = fitted.plan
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


def repeats_note(repeats: int) -> str:
    """What to say beside a score from which this many repeats were set apart. It is empty if none were."""
    if not repeats:
        return ""
    return (
        f"Repeats of a question that was just answered could be copies, and are set apart from the scores: "
        f'{repeats:,}. To score every row, pass --repeats answers (repeats="answers" in Python).'
    )


def evaluate(
    fitted: Fitted,
    log: Log,
    include_trained: bool = False,
    against: tuple[Fitted, Log] | None = None,
    steps_ahead: int = 1,
    trained_on: str | None = None,
    since: Any = None,
    by: str | None = None,
) -> dict[str, Any]:
    """The model's metrics on the answers that it was not trained on, or on all if `include_trained`.

    Repeats count in no figure but `repeat_auc`. `unsure` counts those of the `left_out` that may be new.

    Args:
        against: a second model, with the same log as that model reads it. Then both are scored on the
            answers that neither was trained on, and the result also has the first model's gain.
        since: a date, or a time as the log writes its own. Earlier answers are only history.
        by: "day" adds `days`, as `by_day` gives them.

    Raises:
        NothingToScore: if no answer is left.
    """
    if by is not None:
        require_choice("value of by", by, ("day",))
    models, asked = [(fitted, log)], _answers_since(log, since)
    if against is not None:
        require_same_answers(log, against[1])
        models.append(against)
    wanted, unsure = asked, np.zeros(len(log), bool)
    for i, (model, reading) in enumerate(models):
        model.warn_of_unknown_questions(reading)
        if model.plan.own_backbone:  # one that was saved in mid-run has not been probed yet
            from goodfast.inference.probed_model import require_causal_on  # it needs torch

            require_causal_on(model, reading)
        if not include_trained:
            overlap = overlap_of(model.record, reading, trained_on)
            model, unseen = unseen_by(model, reading, overlap)
            models[i], wanted, unsure = (model, reading), wanted & unseen, unsure | overlap.unsure
    left_out = int(asked.sum() - wanted.sum())
    repeat = np.any([reading.repeat[wanted] for _, reading in models], 0)
    if repeat.all():
        raise _nothing_to_score(left_out, len(repeat), against is not None)

    predicted = [probabilities(*each, wanted, steps_ahead) for each in models]
    rows, scored = np.flatnonzero(wanted), [probability[~repeat] for probability in predicted]
    answers = log.correct[rows[~repeat]], log.student[rows[~repeat]]
    result = score(scored[0], *answers) | (_gains(scored[0], scored[1], *answers) if against else {})
    result["repeats"] = int(repeat.sum())
    result["repeat_auc"] = metrics.auc(predicted[0][repeat], log.correct[rows[repeat]])
    result |= {"left_out": left_out, "unsure": int((asked & unsure).sum()), **describe(fitted, "full")}
    if by is not None:
        time = np.full(len(scored[0]), np.nan) if log.timestamp is None else log.timestamp[rows[~repeat]]
        result["days"] = by_day(scored[0], *answers, time)
    return result


def by_day(
    probability: np.ndarray, correct: np.ndarray, student: np.ndarray, time: np.ndarray
) -> list[dict[str, Any]]:
    """The figures of each day in UTC that has answers, in order. Answers with no time come last, as None.

    A day on which one student of several answered has no figures, since they would tell that student's marks.
    """
    days, day_of, counts = np.unique(time // DAY_MS, return_inverse=True, return_counts=True)
    table, several = [], np.ptp(student) > 0
    for day, rows in zip(days, np.split(day_of.argsort(kind="stable"), counts.cumsum()[:-1]), strict=True):
        scores, students = metrics.score(probability[rows], correct[rows]), len(np.unique(student[rows]))
        figures = {name: scores[name] for name in ("auc", "kl", "ece")}
        figures["predicted"] = float(probability[rows].mean(dtype=np.float64))
        figures["observed"] = float(correct[rows].mean())
        if several and students == 1:
            figures = dict.fromkeys(figures, np.nan)
        name = None if np.isnan(day) else str(np.datetime64(int(day), "D"))
        table.append({"day": name, "answers": len(rows), "students": students, **figures})
    return table


def _answers_since(log: Log, since: Any) -> np.ndarray:
    if since is None:
        return log.answered
    if log.timestamp is None:
        raise DataError("--since (since= in Python) needs timestamps, and this log has none.")
    recent = log.answered & (log.timestamp >= parse_timestamp(since, log.schema))
    if not recent.any():
        raise NothingToScore(f"The log has no answer since {since}.")
    return recent


def _nothing_to_score(left_out: int, repeats: int, two_models: bool) -> NothingToScore:
    if repeats:
        return NothingToScore(f"Only repeats are left to score. {repeats_note(repeats)}")
    if not left_out:
        return NothingToScore("The log has no answered rows to score.")
    return NothingToScore(
        f"{'One model or the other' if two_models else 'The model'} was trained on all {left_out:,} answers "
        "in this log, or may have been. To score them anyway, pass --all (all=True in Python). "
        "If they are new answers, pass --trained-on none."
    )


def _gains(new: np.ndarray, old: np.ndarray, correct: np.ndarray, student: np.ndarray) -> dict[str, Any]:
    theirs = metrics.score(old, correct)
    auc, loss = (gain(new, old, correct, student) for gain in (auc_gain, log_loss_gain))
    return {
        "against_auc": theirs["auc"],
        "against_kl": theirs["kl"],
        **{"gain": auc.value, "gain_low": auc.low, "gain_high": auc.high, "p_value": auc.p_value},
        **{"kl_gain": loss.value, "kl_gain_low": loss.low, "kl_gain_high": loss.high},
        "verdict": "better" if auc.low > 0 else "worse" if auc.high < 0 else "undecided",
        "clearly_worse": clearly_worse(new, old, correct, student),
    }
