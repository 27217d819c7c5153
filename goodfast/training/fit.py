"""From a log to a fitted model: the split, the vocabulary and the loop."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from goodfast.allocator import keep_freed_memory
from goodfast.batching.shards import Shards
from goodfast.data.answers import Answers
from goodfast.data.log import Log
from goodfast.data.sizes import Sizes
from goodfast.data.splits import answers_by_student, hold_out, scored_by
from goodfast.errors import DataError
from goodfast.fitted import Fitted
from goodfast.hardware import choose_device, seeded
from goodfast.inference.bulk.predict import TOKENS_AT_ONCE, batches
from goodfast.inference.probed_model import require_causal_on
from goodfast.inference.unseen import untrained, with_tables_from
from goodfast.models.model import Member, Model
from goodfast.models.tally.definition import shipped_weights
from goodfast.models.weights import as_tensors
from goodfast.record.record import TrainingRecord
from goodfast.run_config import RunConfig
from goodfast.settings import Settings
from goodfast.splits import Fold
from goodfast.teaching.fit import fit_mastery
from goodfast.training import distributed
from goodfast.training.callbacks import Callback, ask_to_stop
from goodfast.training.causality import require_causal
from goodfast.training.data import TrainingData
from goodfast.training.epoch_bar import with_progress
from goodfast.training.id_tables import with_lone_ids
from goodfast.training.inputs import choose_inputs, question_table
from goodfast.training.loop import Loop, Validation
from goodfast.training.resume import SavedRun
from goodfast.training.sampling_steps import choose_sampling_steps
from goodfast.training.schedule import Schedule, one_cycle, until_no_gain


def fit(
    log: Log,
    settings: Settings,
    saved: SavedRun | None = None,
    validation: Log | None = None,
    callbacks: Sequence[Callback] = (),
    trained_on: str | None = None,
    with_mastery: bool = True,
) -> Fitted:
    """Train a new model. It stops on `validation`, or else on students held out of `log`.

    No prediction depends on mastery, so a model that will only be scored can leave that unfitted.
    """
    table = question_table(log, settings)
    settings = replace(settings, questions=table)  # so that its file is read, and warned of, once
    if saved and (finished := saved.begin(log, validation, table)):
        return finished
    start, data, judged = prepare(log, settings, validation, trained_on, with_mastery)
    fitted = train(start, data, judged, settings, settings.epochs, saved, callbacks)
    require_causal_on(fitted, log)
    if fitted.features.learns_from_everyone and validation is None and judged is not None:
        del start, data, judged
        record = fitted.record.plus(log, _held_out(log, settings), tables_only=True)
        fitted = replace(with_tables_from(fitted, log, log.answered), record=record)
    if saved:
        saved.save(fitted)
    return fitted


def fit_fold(
    log: Log, fold: Fold, settings: Settings, protocol: str = "full", with_mastery: bool = False
) -> Fitted:
    """Train a model for a comparison. Whatever its kind, it learns from the fold's training answers alone.

    It stops on those of the fold's validation answers that the protocol scores.
    """
    fold = fold.validated(log, settings.validation_share)
    training = log.select(fold.train)
    start, data = _untrained(training, None, settings, with_mastery)
    judged = None
    if fold.validation is not None:
        scored = fold.validation & scored_by(log, protocol)
        judged = validation_on(start, log, fold.train | fold.validation, scored)
    elif start.plan.backbone.neural and not settings.recipe().one_cycle:
        raise DataError(f"{start.plan.label} needs a student to stop on, and this fold has only one.")
    fitted = train(start, data, judged, settings, settings.epochs)
    require_causal_on(fitted, training)
    return fitted


def _held_out(log: Log, settings: Settings) -> np.ndarray:
    """The answers of the students that training stops on. A fixed schedule can do without any."""
    if settings.recipe().one_cycle and np.count_nonzero(answers_by_student(log)) == 1:
        return np.zeros(len(log), bool)
    return hold_out(log, settings.validation_share, settings.seed) & log.answered


def new_model(settings: Settings, sizes: Sizes) -> Model:
    """An untrained model on the settings' device. It has the backbone's shipped weights, if they fit it."""
    plan, device = settings.blueprint(sizes), choose_device(settings.device)
    require_causal(plan, device)
    with seeded(settings.seed, device):
        model = Model(plan, RunConfig(settings.backend, settings.sampler))
        for member in model.members:
            cast(Member, member).backbone.before_first_training()
    if settings.pretrained_weights():
        cast(Member, model.members[0]).backbone.load_state_dict(as_tensors(shipped_weights(plan.sizes)))
    return model.to(device)


def prepare(
    log: Log,
    settings: Settings,
    validation: Log | None = None,
    trained_on: str | None = None,
    with_mastery: bool = True,
) -> tuple[Fitted, TrainingData, Validation | None]:
    """An untrained model, its training data and any validation data. A large log is never copied."""
    if validation is None:
        held = _held_out(log, settings)
        start, data = _untrained(log, ~held, settings, with_mastery)
        return start, data, validation_on(start, log, held, log.scored)
    start, data = _untrained(log, None, settings, with_mastery)
    # The user's validation log may repeat training answers, as the history of later ones.
    start.check_timestamps(validation)
    scored = validation.scored & untrained(start, validation, trained_on)
    if not scored.any():
        raise DataError(
            "The validation log has no answer that is surely not in the training log. If its answers are "
            'new, pass --trained-on none (trained_on="none" in Python).'
        )
    return start, data, validation_on(start, validation, validation.answered, scored)


def _untrained(
    log: Log, rows: np.ndarray | None, settings: Settings, with_mastery: bool
) -> tuple[Fitted, TrainingData]:
    """A new model for these rows of the log, or for all, and its training data."""
    train = log.answered if rows is None else log.answered & rows
    if not train.any():
        raise DataError("No row of the log has an answer, so there is nothing to learn from.")
    if not ((log.correct == 0).any() and (log.correct == 1).any()):
        raise DataError(
            f"Every answer in the log is {'right' if log.correct.max() else 'wrong'}: training needs both."
        )
    keep_freed_memory()
    vocabulary, sizes, schema = choose_inputs(log, train, settings)
    model, marks_start = new_model(settings, sizes), log.timestamps_mark_start
    start = Fitted(model, vocabulary, TrainingRecord().plus(log, train), marks_start, schema, [], 0)
    table = question_table(log, settings)
    start = with_lone_ids(replace(start, courses=table.courses if table else {}), log, train)
    if with_mastery:
        start = replace(start, mastery=fit_mastery(log, vocabulary))
    return start, TrainingData(model, Shards(log, vocabulary, marks_start, train), settings.recipe().overlap)


def validation_on(start: Fitted, log: Log, history: np.ndarray, scored: np.ndarray) -> Validation | None:
    """The `scored` rows among `history`, if there are any. One shard is a fair and large enough sample."""
    if not (history & scored).any():
        return None
    shards = Shards(log, start.vocabulary, start.timestamps_mark_start, history, scored)
    return make_validation(start.module, *shards[0])


def make_loop(
    model: Model, data: TrainingData, validation: Validation | None, settings: Settings, further: bool = False
) -> Loop:
    """The loop that trains this model. `further` says that it has been trained on another log already."""
    recipe = settings.recipe()
    schedule: Schedule = (
        one_cycle(recipe, data, model.plan.sizes, settings.batch_size, settings.learning_rate, further)
        if recipe.one_cycle
        else until_no_gain(recipe, data, settings.batch_size, further)
    )
    return Loop(model, data, validation, recipe, schedule, settings.seed, settings.precision)


def make_validation(model: Model, answers: Answers, wanted: np.ndarray) -> Validation:
    """The `wanted` answers, ready to be scored after each epoch."""
    data = model.dataset(answers, wanted)
    rows = np.flatnonzero(wanted)
    return Validation(data, data.place(rows), data.place(answers.correct[rows]), answers.student[rows])


def train(
    start: Fitted,
    data: TrainingData,
    validation: Validation | None,
    settings: Settings,
    epochs: int,
    saved: SavedRun | None = None,
    callbacks: Sequence[Callback] = (),
) -> Fitted:
    """Train `start` for at most `epochs`, or solve it if it is not neural, and return the model to keep."""
    model = start.module
    if not model.plan.backbone.neural:
        shards = map(data.__getitem__, range(len(data)))
        model.solve(batch for shard in shards for batch, _ in batches(shard, TOKENS_AT_ONCE["cuda"]))
        return replace(start, model=model.eval().requires_grad_(False))

    loop = make_loop(model, data, validation, settings, further=bool(start.curve))
    epochs = loop.schedule.epochs(epochs)
    if saved:
        saved.restore(loop)
    steps = settings.sampling_steps
    loop.best = loop.best.with_run(sampling_steps=model.run.sampling_steps if steps == "auto" else steps)

    def so_far() -> Fitted:
        done = len(start.curve)
        curve = start.curve + [figures | {"epoch": figures["epoch"] + done} for figures in loop.curve]
        best = loop.best_epoch + done if loop.best_epoch else start.best_epoch
        return replace(start, model=loop.best, curve=curve, best_epoch=best, chosen_steps=None)

    show = settings.progress and distributed.rank() == 0
    for figures in with_progress(partial(loop.run, epochs), model.plan.label, epochs, show):
        if saved:
            saved.save(so_far(), loop.state())
        if ask_to_stop(callbacks, figures, model.device):
            break
    if steps == "auto" and model.sampling_steps is not None and validation is not None:
        loop.best = loop.best.with_run(sampling_steps=choose_sampling_steps(loop.best, validation))
    return so_far()
