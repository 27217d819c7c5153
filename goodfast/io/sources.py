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

from goodfast.data.schema import Schema
from goodfast.errors import ArgumentError, DataError
from goodfast.io.binary_tables import feather_table, parquet_table, workbook_table
from goodfast.io.columns import COMMON_NAMES, NAMES_OF_ROLE, key
from goodfast.io.delimited import delimited_table
from goodfast.io.files import kind_of
from goodfast.io.formats import TABLE_FORMATS, riiid, spanish
from goodfast.io.json_records import json_table
from goodfast.io.options import ReadOptions, flag
from goodfast.io.tables import Hints, Table, arrow_table, frame_table

Source: TypeAlias = pd.DataFrame | pa.Table | Path

_JSON = (".json", ".jsonl", ".jsonlines", ".ndjson")
_OPENERS = {
    **dict.fromkeys((".parquet", ".pq"), parquet_table),
    **dict.fromkeys((".feather", ".arrow"), feather_table),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), workbook_table),
    **dict.fromkeys(_JSON, json_table),
}
_LOG_KINDS = {*_OPENERS, ".csv", ".tsv", ".txt"}
_KNOWN_NAMES = COMMON_NAMES | {key(name) for reader in TABLE_FORMATS.values() for name in reader.NAMES}
_UNREADABLE = (OSError, EOFError, pa.ArrowException, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


@contextmanager
def opened(source: Any) -> Iterator[Source]:
    """Yield `source` as a table in memory or as a path. Errors in reading a path get its name."""
    if isinstance(source, pd.DataFrame | pa.Table):
        yield source
        return
    if not isinstance(source, str | os.PathLike) or source == "":
        raise ArgumentError(f"Expected a path or a DataFrame, not {reprlib.repr(source)}.")
    try:
        if not (path := Path(source).expanduser()).exists():
            raise DataError("There is no such file or folder.")
        if not (path.is_file() or path.is_dir()):
            raise DataError("It is a pipe or a device. Save it as a file first.")
        yield path
    except DataError as error:
        error.args = (f"{source}: {error}",)
        raise
    except UnicodeError:
        raise DataError(
            f"{source}: This is not text in the encoding that was expected. Name its encoding with "
            f"{flag('encoding', 'NAME')}. The default is UTF-8. Windows often writes cp1252 or utf-16."
        ) from None
    except MemoryError:  # Arrow's is also an ArrowException
        raise
    except _UNREADABLE as error:
        raise DataError(
            f"{source}: It cannot be read: {getattr(error, 'strerror', None) or error}"
        ) from error


def the_log_in(folder: Path) -> Path:
    """The folder's one log, or the folder itself if it holds the parts of one Parquet table."""
    visible = [p for p in sorted(folder.iterdir()) if p.is_file() and not p.name.startswith((".", "_"))]
    files = [p for p in visible if kind_of(p) in _LOG_KINDS and p.name != spanish.LABELS]
    if {"train.csv", riiid.QUESTIONS} <= {p.name for p in files} and not (folder / "test.csv").exists():
        return folder / "train.csv"
    if len(files) == 1:
        return files[0]
    if files and all(p.suffix == ".parquet" and p.name.startswith("part") for p in files):
        return folder
    listed = ", ".join(p.name for p in files[:8]) + (", ..." if len(files) > 8 else "")
    raise DataError(
        f"The folder holds several logs ({listed}). Give one." if files else "The folder holds no log."
    )


def is_plain_text(source: Source) -> bool:
    """Whether `source` is delimited text or one of the layouts of lines."""
    return isinstance(source, Path) and source.is_file() and kind_of(source) not in _OPENERS


def has_encoding(source: Source) -> bool:
    """Whether `source` is a file of text, to which the option `encoding` applies."""
    return is_plain_text(source) or (isinstance(source, Path) and kind_of(source) in _JSON)


def hints_for(options: ReadOptions, schema: Schema) -> Hints:
    """The names to look for in a header: the common ones, the user's and a model's."""
    own = {role: column.name for role, column in schema.columns.items()}, options.columns or {}
    names = [*(name for columns in own for name in columns.values()), *(options.features or ())]
    known = {key(name) for name in names if name and key(name) and not name.isdecimal()}
    marks = {key(columns.get("correct") or "correct") for columns in own}
    return Hints(
        _KNOWN_NAMES | known, NAMES_OF_ROLE["correct"] | marks, options.encoding, options.sheet, schema.sheet
    )


def open_table(source: Source, hints: Hints) -> Table:
    """The table in a DataFrame, a file or a folder of Parquet parts. Only its header is read yet."""
    if isinstance(source, Path):
        opener = parquet_table if source.is_dir() else _OPENERS.get(kind_of(source), delimited_table)
        table = opener(source, hints)
    else:
        table = frame_table(source) if isinstance(source, pd.DataFrame) else arrow_table(source)
    if hints.sheet is not None and table.sheet is None:
        raise ArgumentError("sheet has no effect, since this is not a workbook.")
    return table
