"""Goes on training a fitted model with new answers, unless they make it clearly worse."""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np

from goodfast.batching.shards import Shards
from goodfast.data.copied_students import find_copied_students
from goodfast.data.log import Log
from goodfast.data.splits import hold_out
from goodfast.errors import DataError
from goodfast.fitted import Fitted
from goodfast.inference.evaluate import probabilities
from goodfast.inference.intervals import auc_gain, clearly_worse, log_loss_gain
from goodfast.inference.probed_model import require_causal_on
from goodfast.inference.unseen import untrained, with_tables_from
from goodfast.record.overlap import overlap_of
from goodfast.settings import Settings
from goodfast.teaching.fit import fit_mastery
from goodfast.training.data import TrainingData
from goodfast.training.fit import train, validation_on
from goodfast.training.growing import grown, pull_back
from goodfast.training.id_tables import with_lone_ids

logger = logging.getLogger("goodfast")

# A trial is judged on `validation_share` of the students with new answers, or on up to a third of a few.
WANTED_TO_JUDGE = 30
UNJUDGED_EPOCHS = 3  # with nobody held out to stop on, few passes are safest
# A log that repeats this share of the trained answers stands for them all. Some may have been erased since.
NEARLY_ALL = 0.95
UNKNOWN_ANSWERS = 1_000_000  # a model that was saved without its record is taken to be this large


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


@dataclass(frozen=True, eq=False)
class _Lesson:
    """A log, the answers in it to learn from, and the `earlier` ones, which are only their history."""

    log: Log
    new: np.ndarray
    earlier: np.ndarray
    has_all_trained: bool  # whether `earlier` holds all that the model has learned from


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
    overlap, record = overlap_of(fitted.record, log, trained_on), fitted.record
    has_all_trained = record.complete and overlap.trained.sum() >= NEARLY_ALL * record.answers
    lesson = _Lesson(log, overlap.new, log.answered & ~overlap.new, bool(has_all_trained))
    if not lesson.new.any():
        taught, outcome = fitted, Update(False, "no answer in the log is surely new to the model")
    elif validation is not None and not force:
        taught, outcome = _judged_on_a_log(fitted, lesson, validation, settings, epochs, trained_on)
    elif force or (held := _held_out(fitted, lesson, settings)) is None:
        taught = _taught(fitted, lesson, settings, epochs or min(UNJUDGED_EPOCHS, settings.epochs))
        outcome = Update(True, "it was forced" if force else "there is nobody to hold out and judge it on")
    else:
        taught, outcome = _after_a_trial(fitted, lesson, held, settings, epochs)

    if outcome.accepted:
        require_causal_on(taught, log)
        result = _with_mastery_and_record(_with_questions(taught, log), fitted, lesson)
    else:
        result = _with_questions(fitted, log, ~log.answered)
    new_answers = int(lesson.new.sum())
    outcome = replace(
        outcome,
        new_answers=new_answers,
        trained_answers=new_answers * outcome.accepted,
        unsure_answers=int(overlap.unsure.sum()),
        new_questions=len(result.vocabulary.questions) - len(fitted.vocabulary.questions),
    )
    _announce(outcome)
    return result, outcome


def _held_out(fitted: Fitted, lesson: _Lesson, settings: Settings) -> np.ndarray | None:
    """The new answers of some students, who differ from one update to the next. None if all are one's."""
    log, scored = lesson.log, lesson.new & lesson.log.scored
    copies = find_copied_students(log)
    students = len(np.unique(copies.original[log.student[scored]]))
    if students < 2:
        return None
    share = max(settings.validation_share, min(1 / 3, WANTED_TO_JUDGE / students))
    return lesson.new & hold_out(log, share, settings.seed + fitted.record.answers, copies, scored)


def _after_a_trial(
    fitted: Fitted, lesson: _Lesson, held: np.ndarray, settings: Settings, epochs: int | None
) -> tuple[Fitted, Update]:
    test = lesson.log, held & lesson.log.scored
    trial = _taught(
        fitted, replace(lesson, new=lesson.new & ~held), settings, epochs or settings.epochs, test
    )
    outcome = _judge(trial, fitted, *test)
    if not outcome.accepted:
        return fitted, outcome
    final = _taught(fitted, lesson, settings, max(trial.best_epoch - len(fitted.curve), 1))
    # Only the trial had validation answers to give figures, and to choose the number of sampling steps.
    model = final.module.with_run(sampling_steps=trial.module.run.sampling_steps)
    return replace(final, model=model, curve=trial.curve, best_epoch=trial.best_epoch), outcome


def _judged_on_a_log(
    fitted: Fitted,
    lesson: _Lesson,
    validation: Log,
    settings: Settings,
    epochs: int | None,
    trained_on: str | None,
) -> tuple[Fitted, Update]:
    # A history that runs on from the update's own log must be new to the model before and after it.
    after = replace(fitted, record=fitted.record.plus(lesson.log, lesson.new))
    scored = validation.scored & untrained(after, validation, None if trained_on == "none" else trained_on)
    if not scored.any():
        raise DataError("The validation log has no answer that is new to both the model and the update.")
    taught = _taught(fitted, lesson, settings, epochs or settings.epochs, (validation, scored))
    return taught, _judge(taught, fitted, validation, scored)


def _taught(
    fitted: Fitted,
    lesson: _Lesson,
    settings: Settings,
    epochs: int,
    test: tuple[Log, np.ndarray] | None = None,
) -> Fitted:
    """A copy of the model that has learned the lesson. It stops on the `test` rows of a log, if given."""
    log, known = lesson.log, lesson.new | lesson.earlier
    fitted.check_timestamps(log)
    start = grown(fitted, log, known, lesson.new, settings.seed)
    shards = Shards(log, start.vocabulary, start.timestamps_mark_start, known, lesson.new)
    data = TrainingData(start.module, shards, settings.recipe().overlap)
    validation = None if test is None else validation_on(start, test[0], test[0].answered, test[1])
    trained = train(start, data, validation, settings, epochs)
    if trained.plan.backbone.neural:
        pull_back(trained.module, fitted.module, _share_kept(fitted, lesson, settings))
    # Tables that are added to night by night are rougher than those that see all the answers at once.
    relearn = lesson.has_all_trained and fitted.record.answers > 0 and trained.features.learns_from_everyone
    return with_tables_from(trained, log, known) if relearn else trained


def _share_kept(fitted: Fitted, lesson: _Lesson, settings: Settings) -> float:
    """How much of its change the network keeps. A few answers must not undo what many have taught."""
    new, earlier = np.count_nonzero(lesson.new), fitted.record.answers
    earlier += UNKNOWN_ANSWERS * (not fitted.record.complete)
    share = new / (new + earlier)
    # A short cycle goes only part of the way to what the new answers alone would teach, so it keeps more.
    return math.sqrt(share) if settings.recipe().one_cycle else share


def _with_mastery_and_record(taught: Fitted, before: Fitted, lesson: _Lesson) -> Fitted:
    log, vocabulary = lesson.log, taught.vocabulary
    if lesson.has_all_trained:
        mastery = fit_mastery(log, vocabulary)
    else:
        active = np.isin(log.student, log.student[lesson.new])
        mastery = fit_mastery(log.select(active), vocabulary, before.mastery, lesson.new[active])
    taught = replace(taught, mastery=mastery, record=before.record.plus(log, lesson.new))
    return with_lone_ids(taught, log, lesson.new | lesson.earlier, before.plan.sizes)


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


def _with_questions(fitted: Fitted, log: Log, rows: np.ndarray | None = None) -> Fitted:
    """The model, knowing by name the questions of these rows. It judges a new one by its concepts."""
    vocabulary = fitted.vocabulary.learn(log, rows) if rows is None or rows.any() else fitted.vocabulary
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
