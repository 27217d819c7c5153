"""`read_log`: the one way in for every log. It opens the source and picks the reader."""

import lzma
import os
import reprlib
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from goodfast.data.log import Log
from goodfast.data.schema import Schema
from goodfast.errors import ArgumentError, DataError
from goodfast.io.binary_tables import OPENERS, parquet_table
from goodfast.io.build import build_log
from goodfast.io.cells import id_text
from goodfast.io.columns import COMMON_NAMES, key
from goodfast.io.concepts import split_concepts
from goodfast.io.delimited import delimited_table
from goodfast.io.files import first_lines, kind_of
from goodfast.io.formats import LINE_FORMATS, TABLE_FORMATS, ednet, spanish
from goodfast.io.options import ReadOptions, flag
from goodfast.io.rows import Rows
from goodfast.io.tables import Table, arrow_table, frame_table
from goodfast.io.timestamps import time_ms

__all__ = ["id_text", "read_log", "split_concepts", "time_ms"]

_KNOWN_NAMES = COMMON_NAMES | {key(name) for reader in TABLE_FORMATS.values() for name in reader.NAMES}
_LOG_KINDS = {*OPENERS, ".csv", ".tsv", ".txt"}
_UNREADABLE = (OSError, EOFError, pa.ArrowException, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


def read_log(source: Any, *, schema: Schema | None = None, keep_ids: bool = False, **options: Any) -> Log:
    """Read a file, a folder or a DataFrame. `options` are the fields of `ReadOptions`."""
    chosen = ReadOptions.of(options)
    if isinstance(source, Log):
        return source
    if schema is not None:
        from goodfast.io.alike import read_alike

        remembered = {k: v for c in schema.columns.values() for k, v in c.settings().items()}
        remembered |= {
            k: v for k in ("format", "encoding", "sheet", "merge") if (v := getattr(schema, k)) is not None
        }
        remembered["columns"] = {r: c.name for r, c in schema.columns.items() if c.name is not None}
        return read_alike(
            source, remembered, {"features": tuple(schema.features), "keep_ids": keep_ids} | options
        )
    with reading_errors(source, chosen):
        if isinstance(source, pd.DataFrame | pa.Table):
            rows, format = _table_rows(open_table(source, chosen), chosen)
        else:
            rows, format = _path_rows(Path(source).expanduser(), chosen)
        log = build_log(rows, format, keep_ids)
    schema = log.schema.with_options(options | {"concept_separator": log.concept_separator})
    return replace(log, schema=schema)


def open_table(source: Any, options: ReadOptions) -> Table:
    if isinstance(source, pd.DataFrame | pa.Table):
        return frame_table(source) if isinstance(source, pd.DataFrame) else arrow_table(source)
    path = Path(source).expanduser()
    opener = OPENERS.get(kind_of(path))
    return (
        opener(path, options, _KNOWN_NAMES)
        if opener
        else delimited_table(path, options.encoding, _KNOWN_NAMES)
    )


@contextmanager
def reading_errors(source: Any, chosen: ReadOptions) -> Iterator[None]:
    if isinstance(source, pd.DataFrame | pa.Table):
        yield
        return
    if not isinstance(source, str | os.PathLike) or source == "":
        raise ArgumentError(f"A log is a path or a DataFrame, not {reprlib.repr(source)}.")
    try:
        yield
    except DataError as error:
        error.args = (f"{source}: {error}",)
        raise
    except UnicodeError:
        raise DataError(
            f"{source}: This is not {chosen.encoding} text. Name its encoding with "
            f"{flag('encoding', 'NAME')}. Windows programs often write cp1252 or utf-16."
        ) from None
    except _UNREADABLE as error:
        raise DataError(
            f"{source}: It cannot be read: {getattr(error, 'strerror', None) or error}"
        ) from error


def _path_rows(path: Path, options: ReadOptions) -> tuple[Rows, str]:
    if not path.exists():
        raise DataError("There is no such file or folder.")
    known = _KNOWN_NAMES | {key(name) for name in (options.columns or {}).values() if key(name)}
    known |= set(map(key, options.features or ()))
    if options.format == "ednet" or (options.format is None and ednet.recognises(path)):
        return ednet.read(path, options), "ednet"
    if path.is_dir():
        files = _logs_in(path)
        if len(files) > 1:
            return _table_rows(parquet_table(path, options, known), options)
        path = files[0]
    if not path.is_file():
        raise DataError("It is a pipe or a device. Save the log as a file first.")
    if opener := OPENERS.get(kind_of(path)):
        return _table_rows(opener(path, options, known), options)

    if options.format in LINE_FORMATS:
        return LINE_FORMATS[options.format].read(path, options), options.format
    table = delimited_table(path, options.encoding, known)
    if options.format is None and len(known & set(map(key, table.names))) < 2:
        lines = first_lines(path, options.encoding)
        for name, reader in LINE_FORMATS.items():
            if reader.recognises(lines):
                return reader.read(path, options), name
    return _table_rows(table, options)


def _table_rows(table: Table, options: ReadOptions) -> tuple[Rows, str]:
    name = options.format or next(name for name, reader in TABLE_FORMATS.items() if reader.recognises(table))
    if name not in TABLE_FORMATS:
        raise DataError(f"The format {name} is read from its own text files, but this is a table.")
    rows = TABLE_FORMATS[name].read(table, options)
    if names := [n for n in options.features or () if f"feature {n}" not in rows.columns]:
        rows.columns.update({f"feature {n}": c for n, c in zip(names, table.load_named(*names), strict=True)})
    return rows, name


def _logs_in(folder: Path) -> list[Path]:
    """The folder's one log, or the parts of its one Parquet table."""
    visible = (p for p in sorted(folder.iterdir()) if p.is_file() and not p.name.startswith((".", "_")))
    files = [p for p in visible if kind_of(p) in _LOG_KINDS and p.name != spanish.LABELS]
    if len(files) == 1 or (
        files and all(p.suffix == ".parquet" and p.name.startswith("part") for p in files)
    ):
        return files
    listed = ", ".join(p.name for p in files[:8]) + (", ..." if len(files) > 8 else "")
    raise DataError(
        f"The folder holds several logs ({listed}). Give one." if files else "The folder holds no log."
    )
