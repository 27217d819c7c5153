"""Goes on training a fitted model with new answers."""

from dataclasses import replace

import numpy as np

from goodfast.checkpoint.fitted import Fitted
from goodfast.data.log import Log
from goodfast.data.splits import hold_out
from goodfast.hardware import seeded
from goodfast.inference.evaluate import untrained
from goodfast.settings import Settings
from goodfast.training.fit import make_validation, train

FEWEST_TO_VALIDATE = 20
BLIND_EPOCHS = 3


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
    taught = log.select(~held)
    vocabulary = fitted.vocabulary.learn(taught).all_modelled().learn(log)
    questions, sets, concepts = vocabulary.modelled
    with seeded(settings.seed, fitted.model.device):
        model = fitted.model.grown(
            replace(fitted.model.plan.sizes, questions=questions, concept_sets=sets, concepts=concepts)
        )
    if fitted.sampling_steps is not None:
        model = model.with_run(sampling_steps=fitted.sampling_steps)
    start = replace(fitted, model=model, vocabulary=vocabulary, record=fitted.record.plus(taught))
    data = model.dataset(start.encode(taught), new[~held], learn=True)
    validation = make_validation(model, start.encode(log.select(held)), new[held]) if enough else None
    epochs = epochs or (settings.epochs if enough else min(BLIND_EPOCHS, settings.epochs))
    return train(start, data, validation, settings, epochs)
