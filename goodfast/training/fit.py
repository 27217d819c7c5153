"""From a log to a fitted model: the split, the vocabulary and the loop."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from goodfast.batching.shards import Shards
from goodfast.checkpoint.fitted import Fitted
from goodfast.checkpoint.record import TrainingRecord
from goodfast.data.answers import Answers
from goodfast.data.log import Log
from goodfast.data.sizes import Sizes
from goodfast.data.splits import hold_out
from goodfast.data.vocabulary import Vocabulary
from goodfast.errors import DataError
from goodfast.hardware import choose_device, seeded
from goodfast.inference.predict import TOKENS_AT_ONCE, batches
from goodfast.inference.unseen import untrained
from goodfast.models.model import Model
from goodfast.models.run import RunConfig
from goodfast.settings import Settings
from goodfast.teaching.fit import fit_mastery
from goodfast.training import distributed
from goodfast.training.callbacks import Callback, ask_to_stop
from goodfast.training.causality import require_causal
from goodfast.training.data import TrainingData
from goodfast.training.loop import Loop, Validation
from goodfast.training.progress import with_progress
from goodfast.training.resume import SavedRun
from goodfast.training.sampling_steps import choose_sampling_steps

# Unless the user sets the batch size, an epoch has this many steps and, if it can, a step this many answers.
FEWEST_STEPS, FEWEST_TOKENS = 10, 2048


def fit(
    log: Log,
    settings: Settings,
    saved: SavedRun | None = None,
    validation: Log | None = None,
    callbacks: Sequence[Callback] = (),
    trained_on: str | None = None,
) -> Fitted:
    """Train a new model. It stops on `validation`, or else on students held out of `log`."""
    if saved and (finished := saved.begin(log, validation)):
        return finished
    fitted = train(
        *prepare(log, settings, validation, trained_on), settings, settings.epochs, saved, callbacks
    )
    if saved:
        saved.save(fitted)
    return fitted


def prepare(
    log: Log, settings: Settings, validation: Log | None = None, trained_on: str | None = None
) -> tuple[Fitted, TrainingData, Validation]:
    """An untrained model, its training data and its validation data. A large log is never copied."""
    train = log.answered
    if validation is None:
        held = hold_out(log, settings.validation_share, settings.seed) & train
        train = train & ~held
    if not train.any():
        raise DataError("No row of the log has an answer, so there is nothing to learn from.")
    if not ((log.correct == 0).any() and (log.correct == 1).any()):
        raise DataError(
            f"Every answer in the log is {'right' if log.correct.max() else 'wrong'}: training needs both."
        )
    # The model gets rows for the training students' ids only. The rest stay known by name.
    vocabulary = Vocabulary.of(log, train).learn(log, train).all_modelled().learn(log)
    has_times = (
        column is not None and not np.isnan(column).all(where=train)
        for column in (log.timestamp, log.elapsed_ms)
    )
    sizes = Sizes(*vocabulary.modelled, settings.window, log.has_questions, *has_times)
    plan, device = settings.blueprint(sizes), choose_device(settings.device)
    require_causal(plan, device)
    with seeded(settings.seed, device):
        model = Model(plan, RunConfig(settings.backend, settings.sampler)).to(device)
    marks_start = log.timestamps_mark_start
    start = Fitted(model, vocabulary, TrainingRecord().plus(log, train), marks_start, log.schema, [], 0)
    start = replace(start, mastery=fit_mastery(log, vocabulary))
    data = TrainingData(model, Shards(log, vocabulary, marks_start, train), settings.recipe().overlap)
    if validation is None:
        judged = Shards(log, vocabulary, marks_start, held)
    else:
        # The user's validation log may repeat training answers, as the history of later ones.
        start.check_timestamps(validation)
        scored = untrained(start, validation, trained_on)
        judged = Shards(validation, vocabulary, marks_start, validation.answered, scored)
    if not len(judged):
        raise DataError("The validation log has no answer that is not in the training log.")
    # One shard is a fair sample, and is large enough to stop on.
    return start, data, make_validation(model, *judged[0])


def make_loop(
    model: Model, data: TrainingData, validation: Validation | None, settings: Settings, fewest_steps: int
) -> Loop:
    recipe, windows = settings.recipe(), sum(data.windows)
    if settings.batch_size is None:
        filled = max(recipe.batch_size, FEWEST_TOKENS * windows // data.tokens)
        recipe = replace(recipe, batch_size=min(filled, -(-windows // fewest_steps)))
    return Loop(model, data, validation, recipe, settings.seed, settings.precision)


def make_validation(model: Model, answers: Answers, wanted: np.ndarray) -> Validation:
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
    model = start.model
    if not model.plan.backbone.neural:
        shards = map(data.__getitem__, range(len(data)))
        model.solve(batch for shard in shards for batch, _ in batches(shard, TOKENS_AT_ONCE["cuda"]))
        return replace(start, model=model.eval().requires_grad_(False))

    # A trained model takes whole batches: many small steps on a few answers would wear away what it knows.
    further = bool(start.curve)
    loop = make_loop(model, data, validation, settings, 1 if further else FEWEST_STEPS)
    if further:
        loop.start_from_here()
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
