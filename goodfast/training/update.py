"""Goes on training a fitted model with new answers, unless they make it clearly worse."""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np

from goodfast.data.copied_students import find_copied_students
from goodfast.data.log import Log
from goodfast.data.splits import hold_out
from goodfast.errors import DataError
from goodfast.fitted import Fitted
from goodfast.inference.evaluate import probabilities
from goodfast.inference.intervals import auc_gain, clearly_worse, log_loss_gain
from goodfast.inference.probed_model import require_causal_on
from goodfast.record.overlap import overlap_of
from goodfast.settings import Settings
from goodfast.training.lesson import Lesson

logger = logging.getLogger("goodfast")

# A trial is judged on `validation_share` of the students with new answers, or on up to a third of a few.
WANTED_TO_JUDGE = 30
UNJUDGED_EPOCHS = 3  # with nobody held out to stop on, few passes are safest


@dataclass(frozen=True)
class Update:
    """What became of an update. The gains are the trial's, on the held-out answers. Above 0 is better."""

    accepted: bool
    reason: str
    new_answers: int = 0
    trained_answers: int = 0
    unsure_answers: int = 0
    held_out_answers: int = 0
    held_out_students: int = 0
    new_questions: int = 0
    log_loss_gain: float = math.nan
    log_loss_gain_low: float = math.nan
    auc_gain: float = math.nan


def update(
    fitted: Fitted,
    log: Log,
    settings: Settings,
    epochs: int | None = None,
    validation: Log | None = None,
    trained_on: str | None = None,
    force: bool = False,
) -> tuple[Fitted, Update]:
    """Train a copy of the model on the log's new answers.

    A trial comes first, which lacks some students' new answers and is judged on them. Unless it is clearly
    worse than the model as it is, the same training is done again with every new answer.

    Args:
        fitted: the model, which is never changed.
        log: the new answers, after any earlier answers of the same students.
        settings: how to train.
        epochs: the most epochs, in place of the settings'.
        validation: the answers to judge on, in place of students held out of `log`.
        trained_on: the user's word on rows that the training record cannot settle.
        force: accept the result unjudged.

    Returns:
        The model to use from now on, and what was decided. If the update is rejected, that model has the
        weights, tables and training record of `fitted`. Either way it knows the log's unanswered questions.
    """
    overlap = overlap_of(fitted.record, log, trained_on)
    result, outcome = fitted, Update(False, "no answer in the log is surely new to the model")
    if overlap.new.any():
        lesson = Lesson.of(fitted, settings, log, overlap)
        if validation is not None and not force:
            test = validation, _new_in_validation(lesson, validation, trained_on)
            taught = lesson.teach(epochs or settings.epochs, test)
            outcome = _judge(taught, fitted, *test)
        elif force or (held := _held_out(log, overlap.new, settings, fitted.record.answers)) is None:
            taught = lesson.teach(epochs or min(UNJUDGED_EPOCHS, settings.epochs))
            outcome = Update(True, "it was forced" if force else "there is nobody to judge it on")
        else:
            taught, outcome = _after_a_trial(fitted, lesson, held, epochs or settings.epochs)
        if outcome.accepted:
            require_causal_on(taught, log)
            result = lesson.completed(taught)
    if not outcome.accepted and not log.answered.all():
        result = _with_unanswered_questions(fitted, log)

    new_answers = int(overlap.new.sum())
    outcome = replace(
        outcome,
        new_answers=new_answers,
        trained_answers=new_answers * outcome.accepted,
        unsure_answers=int(overlap.unsure.sum()),
        new_questions=len(result.vocabulary.questions) - len(fitted.vocabulary.questions),
    )
    _announce(outcome)
    return result, outcome


def _held_out(log: Log, new: np.ndarray, settings: Settings, trained: int) -> np.ndarray | None:
    """The new answers of some students, or None if all are one student's.

    Who they are changes with the number of `trained` answers, and so from one update to the next.
    """
    scored, copies = new & log.scored, find_copied_students(log)
    students = len(np.unique(copies.original[log.student[scored]]))
    if students < 2:
        return None
    share = max(settings.validation_share, min(1 / 3, WANTED_TO_JUDGE / students))
    return new & hold_out(log, share, settings.seed + trained, copies, scored)


def _after_a_trial(current: Fitted, lesson: Lesson, held: np.ndarray, epochs: int) -> tuple[Fitted, Update]:
    test = lesson.log, held & lesson.log.scored
    trial = lesson.without(held).teach(epochs, test)
    outcome = _judge(trial, current, *test)
    if not outcome.accepted:
        return current, outcome
    final = lesson.teach(max(trial.best_epoch - len(lesson.start.curve), 1))
    # Only the trial had validation answers to give figures, and to choose the number of sampling steps.
    model = final.module.with_run(sampling_steps=trial.module.run.sampling_steps)
    return replace(final, model=model, curve=trial.curve, best_epoch=trial.best_epoch), outcome


def _new_in_validation(lesson: Lesson, validation: Log, trained_on: str | None) -> np.ndarray:
    """A history that runs on from the update's own log must be new to the model before and after it."""
    after = lesson.start.record.plus(lesson.log, lesson.new)
    scored = (
        validation.scored & overlap_of(after, validation, None if trained_on == "none" else trained_on).new
    )
    if not scored.any():
        raise DataError("The validation log has no answer that is new to both the model and the update.")
    return scored


def _judge(candidate: Fitted, current: Fitted, log: Log, scored: np.ndarray) -> Update:
    """Compare the two whole models, tables and all, on the same held-out answers."""
    answers = log.correct[scored], log.student[scored]
    new, old = (probabilities(fitted, log, scored) for fitted in (candidate, current))
    loss, worse = log_loss_gain(new, old, *answers), clearly_worse(new, old, *answers)
    return Update(
        not worse,
        f"it predicts the held-out answers {'clearly worse' if worse else 'better, or about as well'}",
        held_out_answers=len(new),
        held_out_students=len(np.unique(answers[1])),
        log_loss_gain=loss.value,
        log_loss_gain_low=loss.low,
        auc_gain=auc_gain(new, old, *answers).value,
    )


def _with_unanswered_questions(fitted: Fitted, log: Log) -> Fitted:
    """The model, knowing by name the questions of the rows with no answer."""
    vocabulary = fitted.vocabulary.learn(log, ~log.answered)
    grew = len(vocabulary.questions) > len(fitted.vocabulary.questions)
    return replace(fitted, vocabulary=vocabulary) if grew else fitted


def _announce(outcome: Update) -> None:
    added = f" New questions added: {outcome.new_questions:,}." if outcome.new_questions else ""
    if outcome.accepted:
        trained = f"New answers trained on: {outcome.trained_answers:,}."
        logger.info(f"The update is accepted: {outcome.reason}. {trained}{added}")
    elif outcome.new_answers:
        kept = f"Its {outcome.new_answers:,} answers still count as new, so a later update can use them."
        logger.warning(f"The update is rejected: {outcome.reason}. {kept}{added}")
    else:
        logger.info(f"Nothing to train on: {outcome.reason}.{added}")
