"""Makes room in a trained model for ids that it has not met."""

from dataclasses import replace

import numpy as np

from goodfast.data.log import Log
from goodfast.fitted import Fitted
from goodfast.hardware import seeded


def grown(fitted: Fitted, log: Log, seed: int) -> Fitted:
    """A copy of the model with rows for the ids in `log`, ready to be trained on it.

    Codes never move, so ids that the model knew only by name get rows too. Unless `log` has answers to
    train them, those rows are copied from the ones that stood in for them, which keeps their predictions.
    """
    named = fitted.vocabulary.learn(log)
    vocabulary = named.all_modelled()
    questions, sets, concepts = vocabulary.modelled
    sizes = replace(fitted.module.plan.sizes, questions=questions, concept_sets=sets, concepts=concepts)
    with seeded(seed, fitted.module.device):
        model = fitted.module.grown(sizes)
    if fitted.sampling_steps is not None:
        model = model.with_run(sampling_steps=fitted.sampling_steps)
    larger = replace(fitted, model=model, vocabulary=vocabulary)

    taught_questions, taught_sets = vocabulary.codes_for(log).encode(log.question, log.concept_set)
    taught_sets = np.unique(taught_sets)
    taught = taught_questions, taught_sets, vocabulary.members[taught_sets]
    stand_ins = np.zeros(questions, np.int64), named.for_model[1], np.zeros(concepts, np.int64)
    old_weights = dict(fitted.module.named_parameters())
    for before, codes, stand_in in zip(named.modelled, taught, stand_ins, strict=True):
        untaught = np.arange(len(stand_in)) >= before
        untaught[codes] = False
        for name, weight in model.named_parameters():
            # A table of these ids is known by having grown as they did. It may have several rows for each.
            rows, old_rows = weight.shape[:1].numel(), old_weights[name].shape[:1].numel()
            if untaught.any() and rows * before == old_rows * len(stand_in) and rows % len(stand_in) == 0:
                table = weight.detach().unflatten(0, (len(stand_in), -1))
                table[np.flatnonzero(untaught).tolist()] = table[stand_in[untaught].tolist()]
    return larger
