"""Makes room in a trained model for ids that it has not met."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
from torch import Tensor

from goodfast.data.log import Log
from goodfast.data.sizes import Sizes
from goodfast.fitted import Fitted
from goodfast.hardware import seeded
from goodfast.models.base import KINDS
from goodfast.models.model import Member, Model
from goodfast.training.id_tables import copy_rows

Rows = dict[str, np.ndarray]  # for some kinds of id, `FoundTable.rows`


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
        model = with_sizes(fitted.module, sizes)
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


def with_sizes(model: Model, sizes: Sizes) -> Model:
    """A copy with room for more ids. The new rows start as they would in a new model."""
    larger = Model(replace(model.plan, sizes=sizes), model.run).to(model.device)
    larger.features.load_tables(model.features.grown(sizes).tables())
    for old, new, place in _places(model, larger):
        new[place] = old
    return larger


def pull_back(trained: Model, before: Model, share_kept: float) -> None:
    """Undo all but a share of what training has changed since `before`. Rows for new ids keep all of it."""
    for old, new, place in _places(before, trained):
        if old.is_floating_point():
            new[place] = new[place].lerp(old, 1 - share_kept)


def _places(smaller: Model, larger: Model) -> Iterator[tuple[Tensor, Tensor, Any]]:
    """Each tensor of the smaller model, the larger one's, and where in that the former's entries belong."""
    old, new = smaller.state_dict(), larger.state_dict()
    before, after = _found_rows(smaller), _found_rows(larger)
    for name, tensor in old.items():
        place: Any = tuple(np.s_[:size] for size in tensor.shape)
        if name in before and name in after:
            sizes = zip(tensor.shape, new[name].shape, strict=True)
            place = np.ix_(*(_moved(before[name][i], after[name][i], *pair) for i, pair in enumerate(sizes)))
        yield tensor, new[name], place


def _found_rows(model: Model) -> dict[str, dict[int, Rows]]:
    """For each tensor that holds a found table, the rows of ids along each axis."""
    found: dict[str, dict[int, Rows]] = defaultdict(lambda: defaultdict(dict))
    for number, member in enumerate(model.members):
        for name, axis, kind, rows in cast(Member, member).backbone.found_tables():
            found[f"members.{number}.backbone.{name}"][axis][kind] = rows
    return found


def _moved(before: Rows, after: Rows, size: int, new_size: int) -> np.ndarray:
    """The new place of each row. An id keeps its rows, and the rows of no id keep their order."""
    place, free = np.full(size, -1), np.ones(new_size, bool)
    for kind in before.keys() & after.keys():
        ids, each = before[kind].shape
        place[before[kind]], free[after[kind]] = after[kind][:ids, :each], False
    place[place < 0] = np.flatnonzero(free)[: np.count_nonzero(place < 0)]
    return place
