"""Shared by the layouts that hold each student's answers as lists in text."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.io.cells import Column, mask

ABSENT = "NA"  # stands alone in place of a list that a student does not have


def unroll(lists: Mapping[str, Column]) -> tuple[dict[str, Column], np.ndarray]:
    """A row for each answer, from comma-separated lists. Also gives the list that each row came from."""
    split = {role: pc.split_pattern(column.text(), ",") for role, column in lists.items()}
    lengths = pc.list_value_length(split["correct"]).to_numpy()
    owner = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    columns = {}
    for role, column in lists.items():
        absent = mask(pc.equal(column.text(), ABSENT)) & (role != "correct")
        if (wrong := ~absent & (pc.list_value_length(split[role]).to_numpy() != lengths)).any():
            column.refuse(wrong, f"which does not have one value for each of {lengths[wrong][0]:,} answers.")
        if absent.all():
            continue
        values = pc.list_flatten(split.pop(role).filter(~absent))
        if absent.any():
            values = values.take(pa.array((~absent[owner]).cumsum() - 1, mask=absent[owner]))
        columns[role] = spread(column.holding(pa.nulls(len(lengths))), owner).holding(values)
    return columns, owner


def spread(column: Column, owner: np.ndarray) -> Column:
    """A value for each answer, from a column with one for each list."""
    codes, texts = column.distinct()
    return column.holding(pa.DictionaryArray.from_arrays(codes, texts)).take(owner)
