"""A model's tables with a row for each id: finds the rows that one student alone taught, and blanks them."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any, cast

import numpy as np

from goodfast.data.blocks import blocks
from goodfast.data.log import Log
from goodfast.data.sizes import Sizes
from goodfast.fitted import Fitted
from goodfast.models.base import KINDS
from goodfast.models.model import Member, Model


def copy_rows(model: Model, stand_ins: Mapping[str, np.ndarray]) -> None:
    """Give each id the rows of its stand-in, in every table of the model.

    Args:
        stand_ins: for each of `KINDS`, the code whose rows each code is to take. That may be its own.
    """

    def copy(table: Any, kind: str) -> None:
        source = stand_ins[kind]
        changed = np.flatnonzero(source != np.arange(len(source)))
        by_id = table.reshape(len(source), -1, *table.shape[1:])  # an id may have several rows
        by_id[changed.tolist()] = by_id[source[changed].tolist()]

    for backbone in (cast(Member, member).backbone for member in model.members):
        weights = backbone.state_dict()
        for name, kind in backbone.tables().items():
            copy(weights[name], kind)
        for name, axis, kind, rows in backbone.found_tables():
            table = weights[name].movedim(axis, 0)
            table[rows.ravel()] = table[rows[stand_ins[kind]].ravel()]
    tables = model.features.tables()
    for name, kind in model.features.id_tables.items():
        copy(tables[name], kind)
    model.features.load_tables(tables)


def with_lone_ids(fitted: Fitted, log: Log, taught: np.ndarray, before: Sizes | None = None) -> Fitted:
    """The model, with a note in its record of the ids that one student at most has answered.

    Args:
        taught: the rows of the log that the model has learned from.
        before: its sizes before it learned from them, if it had been trained already.
    """
    codes = fitted.vocabulary.codes_for(log, taught)
    vocabulary = codes.vocabulary
    counts = len(vocabulary.questions), len(vocabulary.sets), len(vocabulary.concepts)
    # Several students have answered an id if the lowest and the highest of them differ.
    lowest, highest = (
        [np.full(count, start, np.int32) for count in counts] for start in (len(log.students), -1)
    )
    for block in blocks(len(log)):
        rows = block.start + np.flatnonzero(taught[block])
        for i, code in enumerate(codes.encode(log.question[rows], log.concept_set[rows])):
            np.minimum.at(lowest[i], code, log.student[rows])
            np.maximum.at(highest[i], code, log.student[rows])
    concept_set, slot = vocabulary.members.nonzero()
    np.minimum.at(lowest[2], vocabulary.members[concept_set, slot], lowest[1][concept_set])
    np.maximum.at(highest[2], vocabulary.members[concept_set, slot], highest[1][concept_set])

    lone = {}
    for kind, low, high in zip(KINDS, lowest, highest, strict=True):
        added = np.arange(getattr(before, kind, 1), getattr(fitted.plan.sizes, kind))
        unshared = np.append(fitted.record.lone.get(kind, added[:0]), added)
        lone[kind] = unshared[low[unshared] >= high[unshared]].astype(np.int32)
    return replace(fitted, record=replace(fitted.record, lone=lone))


def without_lone_ids(fitted: Fitted) -> Fitted:
    """A copy that treats an id which only one student answered as unseen. Its rows give their marks away."""
    stand_ins = {kind: np.arange(getattr(fitted.plan.sizes, kind)) for kind in KINDS}
    for kind, codes in fitted.record.lone.items():
        stand_ins[kind][codes] = 0
    model = deepcopy(fitted.module)
    copy_rows(model, stand_ins)
    return replace(fitted, model=model)
