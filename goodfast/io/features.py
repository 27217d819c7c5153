"""Extra columns, which hold numbers or categories."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from goodfast.data.schema import ColumnSchema
from goodfast.io.cells import Column
from goodfast.io.values import numbers


def read_feature(column: Column, known: ColumnSchema) -> tuple[np.ndarray | pd.Categorical, ColumnSchema]:
    """The column as float32 if every cell is a number or empty, or else as sorted categories.

    If `known` says which of the two an earlier log held, this one is read as that kind.
    """
    if not known.holds_text:
        as_bits = pa.types.is_boolean(column.values.type)
        values, other_text = numbers(
            column.holding(column.values.cast(pa.int8())) if as_bits else column, known.decimal
        )
        if not other_text.any():
            return values.astype(np.float32), replace(known, holds_text=False)
        if known.holds_text is not None:
            column.refuse(other_text, "but that column held numbers in the training log.")
    codes, names = column.ids()
    categories = pd.Categorical.from_codes(codes, pd.Index(names.to_pandas(), dtype=str))
    return categories, replace(known, holds_text=True)
