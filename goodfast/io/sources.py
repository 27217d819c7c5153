"""Opens a path or a DataFrame as a table, and turns what can go wrong into a clear message."""

import lzma
import os
import reprlib
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from goodfast.errors import ArgumentError, DataError
from goodfast.io.binary_tables import feather_table, parquet_table, workbook_table
from goodfast.io.delimited import delimited_table
from goodfast.io.files import kind_of
from goodfast.io.json_records import json_table, with_json_paths
from goodfast.io.options import flag
from goodfast.io.plan import Plan
from goodfast.io.tables import Table, arrow_table, frame_table

Source: TypeAlias = pd.DataFrame | pa.Table | Path

JSON_KINDS = (".json", ".jsonl", ".jsonlines", ".ndjson")
_OPENERS = {
    **dict.fromkeys((".parquet", ".pq"), parquet_table),
    **dict.fromkeys((".feather", ".arrow", ".arrows"), feather_table),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), workbook_table),
    **dict.fromkeys(JSON_KINDS, json_table),
}
LOG_KINDS = {*_OPENERS, ".csv", ".tsv", ".txt"}
_UNREADABLE = (OSError, EOFError, pa.ArrowException, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


def as_source(given: Any) -> Source:
    """A table in memory, or the path of a file or folder that exists."""
    if isinstance(given, pd.DataFrame | pa.Table):
        return given
    if hasattr(given, "__arrow_c_stream__"):  # a frame of Polars, say
        return pa.table(given)
    if not isinstance(given, str | os.PathLike) or given == "":
        raise ArgumentError(f"Expected a path or a DataFrame, not {reprlib.repr(given)}.")
    with explained(given):
        if not (path := Path(given).expanduser()).exists():
            raise DataError("There is no such file or folder.")
        if not (path.is_file() or path.is_dir()):
            raise DataError("It is a pipe or a device. Save it as a file first.")
    return path


@contextmanager
def explained(source: Any) -> Iterator[None]:
    """In this block, what goes wrong in reading is a DataError, with the name of `source` if it is a path."""
    name = f"{source}: " if isinstance(source, str | os.PathLike) else ""
    try:
        yield
    except DataError as error:
        error.args = (f"{name}{error}",)
        raise
    except UnicodeError:
        raise DataError(
            f"{name}This is not text in the encoding that was expected. Name its encoding with "
            f"{flag('encoding', 'NAME')}. The default is UTF-8. Windows often writes cp1252 or utf-16."
        ) from None
    except MemoryError:  # Arrow's is also an ArrowException
        raise
    except _UNREADABLE as error:
        raise DataError(f"{name}It cannot be read: {getattr(error, 'strerror', None) or error}") from error


def is_plain_text(source: Source) -> bool:
    """Whether `source` is delimited text or one of the layouts of lines."""
    return isinstance(source, Path) and source.is_file() and kind_of(source) not in _OPENERS


def is_json(source: Source) -> bool:
    """Whether `source` is a file of JSON."""
    return isinstance(source, Path) and source.is_file() and kind_of(source) in JSON_KINDS


def has_encoding(source: Source) -> bool:
    """Whether `source` is a file of text, to which the option `encoding` applies."""
    return is_plain_text(source) or is_json(source)


def open_table(source: Source, plan: Plan) -> Table:
    """The table in a DataFrame, a file or a folder of Parquet parts. Only its header is read yet."""
    if isinstance(source, Path):
        opener = parquet_table if source.is_dir() else _OPENERS.get(kind_of(source), delimited_table)
        table = opener(source, plan)
    else:
        table = frame_table(source) if isinstance(source, pd.DataFrame) else arrow_table(source)
    return with_json_paths(table, plan.own_names)
