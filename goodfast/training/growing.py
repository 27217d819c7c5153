"""Makes room in a trained model for ids that it has not met."""

from dataclasses import replace

import numpy as np

from goodfast.data.log import Log
from goodfast.fitted import Fitted
from goodfast.hardware import seeded
from goodfast.models.model import Model
from goodfast.training.id_tables import KINDS, copy_rows


def grown(fitted: Fitted, log: Log, known: np.ndarray, taught: np.ndarray, seed: int) -> Fitted:
    """A copy of the model with rows for the ids in the log's `known` rows, ready to train on the `taught`.

    Codes never move, so ids that the model knew only by name get rows too. Unless they are taught now, those
    rows are copied from the ones that stood in for them, which keeps their predictions.
    """
    named = fitted.vocabulary.learn(log, known)
    vocabulary = named.all_modelled()
    questions, sets, concepts = vocabulary.modelled
    sizes = replace(fitted.plan.sizes, questions=questions, concept_sets=sets, concepts=concepts)
    with seeded(seed, fitted.module.device):
        model = fitted.module.grown(sizes)
    if fitted.sampling_steps is not None:
        model = model.with_run(sampling_steps=fitted.sampling_steps)

    its_questions, its_sets = vocabulary.codes_for(log, taught).encode(
        log.question[taught], log.concept_set[taught]
    )
    its_codes = its_questions, its_sets, vocabulary.members[np.unique(its_sets)]
    stand_ins = np.zeros(questions, np.int64), named.for_model[1].copy(), np.zeros(concepts, np.int64)
    for before, codes, stand_in in zip(named.modelled, its_codes, stand_ins, strict=True):
        stand_in[:before], stand_in[codes] = np.arange(before), codes
    copy_rows(model, dict(zip(KINDS, stand_ins, strict=True)))
    return replace(fitted, model=model, vocabulary=vocabulary)


def pull_back(trained: Model, before: Model, share_kept: float) -> None:
    """Undo all but a share of what training has changed since `before`. Rows for new ids keep all of it."""
    weights = trained.state_dict()
    for name, old in before.state_dict().items():
        if old.is_floating_point():
            weights[name][tuple(np.s_[:size] for size in old.shape)].lerp_(old, 1 - share_kept)
