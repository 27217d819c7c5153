"""Goes on training a fitted model with new answers, and keeps the result only if it predicts better."""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np

from goodfast.batching.shards import Shards
from goodfast.data.blocks import count_codes
from goodfast.data.log import UNANSWERED, Log
from goodfast.data.splits import hold_out
from goodfast.errors import DataError
from goodfast.fitted import Fitted
from goodfast.inference.evaluate import probabilities
from goodfast.inference.intervals import LEVEL, auc_gain, log_loss_gain
from goodfast.inference.unseen import untrained
from goodfast.settings import Settings
from goodfast.teaching.fit import fit_mastery
from goodfast.training.data import TrainingData
from goodfast.training.fit import make_validation, train
from goodfast.training.growing import grown

logger = logging.getLogger("goodfast")

# An update is judged on `validation_share` of the students with new answers. A smaller update holds out up to
# a third of them, since ten students can show only a very large gain.
WANTED_TO_JUDGE, FEWEST_TO_JUDGE = 30, 3
FORCED_EPOCHS = 3  # with nobody held out to stop on, few passes are safest


@dataclass(frozen=True)
class Update:
    """What became of an update. The gains are on the held-out answers, and above 0 is better."""

    accepted: bool
    reason: str
    new_answers: int
    trained_answers: int = 0
    held_out_answers: int = 0
    held_out_students: int = 0
    new_questions: int = 0
    log_loss_gain: float = math.nan
    log_loss_gain_low: float = math.nan
    auc_gain: float = math.nan


@dataclass(frozen=True)
class _Part:
    """Some students' whole histories, and which of their answers are new to the model."""

    log: Log
    new: np.ndarray

    def active(self, among: np.ndarray | bool = True) -> "_Part":
        """A copy of the answered rows, `among` these, of the students who have a new answer."""
        rows = among & self.log.answered & np.isin(self.log.student, self.log.student[self.new])
        return _Part(self.log.select(rows), self.new[rows])

    @property
    def students(self) -> int:
        return int(np.count_nonzero(count_codes(self.log.student, len(self.log.students), self.new)))

    @property
    def answers(self) -> int:
        return int(np.count_nonzero(self.new))


def update(
    fitted: Fitted,
    log: Log,
    settings: Settings,
    epochs: int | None = None,
    validation: Log | None = None,
    trained_on: str | None = None,
    force: bool = False,
) -> tuple[Fitted, Update]:
    """Train a copy of the model on the log's new answers, and judge it against the model as it is.

    Args:
        fitted: the model, which is never changed.
        log: the new answers, after any earlier answers of the same students.
        settings: how to train.
        epochs: the most epochs, in place of the settings'.
        validation: the answers to judge on, in place of students held out of `log`.
        trained_on: the user's word on rows that the training record cannot settle.
        force: train on every new answer, and accept the result unjudged.

    Returns:
        The model to use from now on, and what was decided. If the update is rejected, that model has the
        weights, tables and training record of `fitted`. Either way it knows the log's unanswered questions.
    """
    fresh = _Part(log, untrained(fitted, log, trained_on))
    candidate = fitted
    if not fresh.answers:
        outcome = Update(False, "the model was already trained on every answer in the log", 0)
    elif force:
        epochs = epochs or min(FORCED_EPOCHS, settings.epochs)
        candidate = _train_copy(fitted, fresh.active(), None, settings, epochs)
        outcome = Update(True, "it was forced", fresh.answers, fresh.answers)
    elif parts := _split(fitted, fresh, validation, settings, trained_on):
        candidate = _train_copy(fitted, *parts, settings, epochs or settings.epochs)
        outcome = _judge(candidate, fitted, *parts, fresh.answers)
    else:
        needed = f"{2 * FEWEST_TO_JUDGE} students with new answers are needed"
        outcome = Update(
            False, f"it cannot be judged: {needed}, and there are {fresh.students}", fresh.answers
        )

    result = (
        _with_questions(candidate, log) if outcome.accepted else _with_questions(fitted, log, ~log.answered)
    )
    outcome = replace(
        outcome, new_questions=len(result.vocabulary.questions) - len(fitted.vocabulary.questions)
    )
    _announce(outcome)
    return result, outcome


def _split(
    fitted: Fitted, fresh: _Part, validation: Log | None, settings: Settings, trained_on: str | None
) -> tuple[_Part, _Part] | None:
    """The answers to train on and those to judge on, or None if there are too few students for both."""
    if validation is not None:
        # A history that runs on from the update's own log must be new to the model before and after it.
        after = replace(fitted, record=fitted.record.plus(fresh.log, fresh.new))
        unseen = untrained(after, validation, None if trained_on == "none" else trained_on)
        judged = _Part(validation, unseen).active()
        if judged.students < FEWEST_TO_JUDGE:
            raise DataError(
                f"The validation log needs {FEWEST_TO_JUDGE} students with answers that are not trained on, "
                f"and has {judged.students}."
            )
        return fresh.active(), judged
    if fresh.students < 2 * FEWEST_TO_JUDGE:
        return None
    wanted = np.clip(fresh.students // 3, FEWEST_TO_JUDGE, WANTED_TO_JUDGE)
    share = max(settings.validation_share, float(wanted / fresh.students))
    only_new = replace(fresh.log, correct=np.where(fresh.new, fresh.log.correct, np.int8(UNANSWERED)))
    held = hold_out(only_new, share, settings.seed)
    return fresh.active(~held), fresh.active(held)


def _train_copy(
    fitted: Fitted, taught: _Part, judged: _Part | None, settings: Settings, epochs: int
) -> Fitted:
    start = grown(fitted, taught.log, settings.seed)
    model, vocabulary = start.module, start.vocabulary
    record = fitted.record.plus(taught.log, taught.new)
    mastery = fit_mastery(taught.log, vocabulary, fitted.mastery, taught.new)
    start = replace(start, record=record, mastery=mastery)
    start.check_timestamps(taught.log)
    shards = Shards(taught.log, vocabulary, start.timestamps_mark_start, taught.log.answered, taught.new)
    data = TrainingData(model, shards, settings.recipe().overlap)
    validation = None if judged is None else make_validation(model, start.encode(judged.log), judged.new)
    return train(start, data, validation, settings, epochs)


def _judge(candidate: Fitted, current: Fitted, taught: _Part, judged: _Part, new_answers: int) -> Update:
    """Compare the two whole models, tables and all, on the same held-out answers."""
    new, old = (probabilities(fitted, judged.log, judged.new) for fitted in (candidate, current))
    correct, student = judged.log.correct[judged.new], judged.log.student[judged.new]
    # Only the lower bound matters, so it gets all of the allowed error. These answers also chose the best
    # epoch, so that error is divided among as many looks at them.
    looks = max(len(candidate.curve) - len(current.curve), 1)
    loss = log_loss_gain(new, old, correct, student, 1 - 2 * (1 - LEVEL) / looks)
    auc = auc_gain(new, old, correct, student).value  # NaN if the answers are all alike
    who = f"{judged.students:,} held-out students"
    if not loss.value > 0:
        accepted, reason = False, f"it predicts {who} no better than the model as it is"
    elif not loss.low > 0:
        accepted, reason = False, f"its gain on {who} could be chance"
    elif auc < 0:
        accepted, reason = False, f"it lowers the AUC on {who}"
    else:
        accepted, reason = True, f"it predicts {who} better"
    counts = new_answers, taught.answers * accepted, judged.answers, judged.students
    return Update(accepted, reason, *counts, 0, loss.value, loss.low, auc)


def _with_questions(fitted: Fitted, log: Log, rows: np.ndarray | None = None) -> Fitted:
    """The model, knowing by name the questions of these rows. It judges a new one by its concepts."""
    vocabulary = fitted.vocabulary.learn(log, rows) if rows is None or rows.any() else fitted.vocabulary
    grew = len(vocabulary.questions) > len(fitted.vocabulary.questions)
    return replace(fitted, vocabulary=vocabulary) if grew else fitted


def _announce(outcome: Update) -> None:
    added = f" New questions added: {outcome.new_questions:,}." if outcome.new_questions else ""
    if outcome.accepted:
        trained = f"Trained on {outcome.trained_answers:,} of {outcome.new_answers:,} new answers."
        logger.info(f"The update is accepted: {outcome.reason}. {trained}{added}")
    elif outcome.new_answers:
        kept = f"Its {outcome.new_answers:,} answers still count as new, so a later update can use them."
        logger.warning(f"The update is rejected: {outcome.reason}. {kept}{added}")
    else:
        logger.info(f"Nothing to train on: {outcome.reason}.{added}")
