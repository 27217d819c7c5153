"""`read_log`: the one way in for every log."""

from pathlib import Path
from typing import Any

import pandas as pd

from goodfast.data.build import build_log
from goodfast.data.cells import id_text
from goodfast.data.columns import COMMON_NAMES, key
from goodfast.data.concepts import split_concepts
from goodfast.data.delimited import delimited_table
from goodfast.data.files import head_of
from goodfast.data.formats import table
from goodfast.data.log import Log
from goodfast.data.options import ReadOptions
from goodfast.data.tables import frame_table
from goodfast.data.times import time_ms

__all__ = ["id_text", "read_log", "split_concepts", "time_ms"]


def read_log(source: Any, **options: Any) -> Log:
    if isinstance(source, Log):
        return source
    chosen = ReadOptions.of(options)
    if isinstance(source, pd.DataFrame):
        opened = frame_table(source)
    else:
        known = COMMON_NAMES | set(map(key, (chosen.columns or {}).values()))
        opened = delimited_table(Path(source), head_of(Path(source), chosen.encoding), chosen.encoding, known)
    return build_log(table.read(opened, chosen), "table")
