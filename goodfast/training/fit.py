"""From a log to a fitted model: the split, the vocabulary and the loop."""

from dataclasses import replace
from typing import Any

import numpy as np

from goodfast.batching.batch import Dataset
from goodfast.checkpoint.fitted import Fitted
from goodfast.checkpoint.record import Ledger
from goodfast.data.answers import Answers
from goodfast.data.log import Log
from goodfast.data.sizes import Sizes
from goodfast.data.splits import hold_out
from goodfast.data.vocabulary import Vocabulary
from goodfast.errors import DataError
from goodfast.hardware import choose_device, seeded
from goodfast.inference.evaluate import untrained
from goodfast.inference.predict import TOKENS_AT_ONCE, batches
from goodfast.models.model import Model
from goodfast.settings import Settings
from goodfast.training import distributed
from goodfast.training.causality import require_causal
from goodfast.training.loop import Loop, Validation
from goodfast.training.progress import with_progress
from goodfast.training.resume import SavedRun

# Unless the user sets the batch size, an epoch has this many steps and, if it can, a step this many answers.
FEWEST_STEPS, FEWEST_TOKENS = 10, 2048
# `partial_fit` holds students out only if it has this many with new answers. Otherwise it makes few passes.
FEWEST_TO_VALIDATE = 20
BLIND_EPOCHS = 3


def fit(log: Log, settings: Settings, reading: dict[str, Any], saved: SavedRun | None = None) -> Fitted:
    """Train a new model on nine tenths of the students, and stop on the rest."""
    if saved and (finished := saved.begin(log)):
        return finished
    with seeded(settings.seed, choose_device(settings.device)):
        fitted = _train(*prepare(log, settings, reading), settings, settings.epochs, saved)
    if saved:
        saved.save(fitted)
    return fitted


def prepare(log: Log, settings: Settings, reading: dict[str, Any]) -> tuple[Fitted, Dataset, Validation]:
    """An untrained model, its training data and its validation data."""
    held = hold_out(log, settings.validation_share, settings.seed)
    train, rest = log.select(~held & log.answered), log.select(held & log.answered)
    if np.ptp(log.correct[log.answered]) == 0:
        raise DataError(
            f"Every answer in the log is {'right' if train.correct[0] else 'wrong'}: training needs both."
        )
    # The model gets rows for the training students' ids only. The rest stay known by name.
    vocabulary = Vocabulary.of(train).learn(train).all_modelled().learn(log)
    has_times = (
        column is not None and not np.isnan(column).all() for column in (train.timestamp, train.elapsed_ms)
    )
    sizes = Sizes(*vocabulary.modelled, settings.window, log.has_questions, *has_times)
    plan, device = settings.blueprint(sizes), choose_device(settings.device)
    require_causal(plan, device)
    model = Model(plan).to(device)
    model.configure(backend=settings.backend, sampler=settings.sampler)
    start = Fitted(model, vocabulary, Ledger().plus(train), log.timestamps_mark_start, reading, [], 0)
    data = model.dataset(start.encode(train), np.ones(len(train), bool), learn=True)
    return start, data, _validation(model, start.encode(rest), np.ones(len(rest), bool))


def fit_further(fitted: Fitted, log: Log, settings: Settings, epochs: int | None) -> Fitted:
    """Train a copy on the answers that it has not been trained on. The rest of the log is their history."""
    log = log.select(log.answered)
    new = untrained(fitted, log)
    if not new.any():
        return fitted
    active = np.isin(log.student, log.student[new])
    log, new = log.select(active), new[active]
    enough = np.count_nonzero(np.diff(log.offsets)) >= FEWEST_TO_VALIDATE
    held = hold_out(log, settings.validation_share, settings.seed) if enough else np.zeros(len(log), bool)
    train = log.select(~held)
    vocabulary = fitted.vocabulary.learn(train).all_modelled().learn(log)
    questions, sets, concepts = vocabulary.modelled
    with seeded(settings.seed, fitted.model.device):
        model = fitted.model.grown(
            replace(fitted.model.plan.sizes, questions=questions, concept_sets=sets, concepts=concepts)
        )
        model.configure(
            backend=settings.backend, sampler=settings.sampler, sampling_steps=fitted.sampling_steps
        )
        start = replace(fitted, model=model, vocabulary=vocabulary, ledger=fitted.ledger.plus(train))
        data = model.dataset(start.encode(train), new[~held], learn=True)
        validation = _validation(model, start.encode(log.select(held)), new[held]) if enough else None
        epochs = epochs or (settings.epochs if enough else min(BLIND_EPOCHS, settings.epochs))
        return _train(start, data, validation, settings, epochs, None)


def make_loop(
    model: Model, data: Dataset, validation: Validation | None, settings: Settings, fewest_steps: int
) -> Loop:
    recipe = settings.recipe()
    if settings.batch_size is None:
        filled = max(recipe.batch_size, int(FEWEST_TOKENS / data.windows.length.mean()))
        recipe = replace(recipe, batch_size=min(filled, -(-len(data.windows) // fewest_steps)))
    return Loop(model, data, validation, recipe, settings.seed, settings.precision)


def _validation(model: Model, answers: Answers, wanted: np.ndarray) -> Validation:
    data = model.dataset(answers, wanted)
    return Validation(data, data.place(np.flatnonzero(wanted)), data.place(answers.correct[wanted]))


def _train(
    start: Fitted,
    data: Dataset,
    validation: Validation | None,
    settings: Settings,
    epochs: int,
    saved: SavedRun | None,
) -> Fitted:
    model = start.model
    if not model.plan.backbone.neural:
        model.solve(batch for batch, _ in batches(data, TOKENS_AT_ONCE["cuda"]))
        return replace(start, model=model.eval().requires_grad_(False))

    # A trained model takes whole batches: many small steps on a few answers would wear away what it knows.
    further = bool(start.curve)
    loop = make_loop(model, data, validation, settings, 1 if further else FEWEST_STEPS)
    if further:
        loop.start_from_here()
    if saved:
        saved.restore(loop)
    steps = settings.sampling_steps
    loop.best.configure(sampling_steps=model.sampling_steps if steps == "auto" else steps)

    def so_far() -> Fitted:
        done = len(start.curve)
        curve = start.curve + [figures | {"epoch": figures["epoch"] + done} for figures in loop.curve]
        best = loop.best_epoch + done if loop.best_epoch else start.best_epoch
        return replace(start, model=loop.best, curve=curve, best_epoch=best)

    show = settings.progress and distributed.rank() == 0
    for _ in with_progress(loop.run(epochs), model.plan.label, epochs, show):
        if saved:
            saved.save(so_far(), loop.state())
    if steps == "auto" and model.sampling_steps is not None and validation is not None:
        loop.best.configure(sampling_steps=validation.fewest_sampling_steps(loop.best))
    return so_far()
