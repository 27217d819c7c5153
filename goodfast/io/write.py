"""Writing results: whole or not at all, never over an input, and with text that stays text."""

import gzip
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from goodfast.data.log import UNANSWERED, Log
from goodfast.errors import ArgumentError, OutputError
from goodfast.io.cells import is_text

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NEGATIVE_NUMBER = r"^-(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_OTHER_FORMATS = {".xlsx", ".xls", ".ods", ".json", ".jsonl", ".zip", ".bz2", ".xz", ".zst"}
_ROWS_AT_ONCE = 1 << 18


def prediction_table(log: Log, probability: np.ndarray) -> pd.DataFrame:
    """One row for each row of the log's source, in its order, from one probability for each answer."""
    if len(probability) != len(log):
        raise ArgumentError(f"Got {len(probability):,} probabilities for {len(log):,} answers.")
    answer = log.answer_of_row if len(log.answer_of_row) else np.arange(len(log))
    skipped = answer < 0

    def ids(role: str, names: pd.Index, codes: np.ndarray) -> Any:
        codes = codes[answer]
        if log.skipped_rows is not None:
            codes[skipped] = len(names) + np.arange(len(log.skipped_rows))
            names = names.append(pd.Index(log.skipped_rows[role], dtype=names.dtype))
        return names.array.take(codes)

    correct = log.correct[answer]
    if log.skipped_rows is not None:
        correct[skipped] = log.skipped_rows["correct"]
    columns = {
        "user_id": ids("user_id", log.students, log.student),
        "question_id": ids("question_id", log.questions, log.question),
        "correct": pd.arrays.IntegerArray(correct, correct == UNANSWERED),
        "probability": np.where(skipped, np.nan, np.asarray(probability)[answer]),
    }
    return pd.DataFrame(columns, copy=False)


def write_table(
    frame: pd.DataFrame | pa.Table, path: str | os.PathLike, *, inputs: Iterable[Any] = ()
) -> None:
    """Write Parquet, TSV or CSV, as the suffix says. A further .gz compresses the last two."""
    suffixes = [suffix.lower() for suffix in Path(path).suffixes[-2:]] or [""]
    if suffixes[-1] in _OTHER_FORMATS:
        raise OutputError(f"Cannot write {path}: name it .csv, .csv.gz, .tsv or .parquet.")
    table = frame if isinstance(frame, pa.Table) else pa.Table.from_pandas(frame, preserve_index=False)
    with atomic_output(path, inputs=inputs) as temporary:
        if suffixes[-1] in (".parquet", ".pq"):
            pq.write_table(table, temporary)
            return
        separator = "\t" if ".tsv" in suffixes else ","
        # Higher levels take several times as long to save a few per cent.
        with gzip.open(temporary, "wb", 1) if suffixes[-1] == ".gz" else temporary.open("wb") as file:
            file.write(_lines([pa.array([name]) for name in table.column_names], separator))
            for batch in table.to_batches(_ROWS_AT_ONCE):
                file.write(_lines(batch.columns, separator))


def _lines(columns: list[pa.Array], separator: str) -> pa.Buffer:
    """Arrow's own CSV writer quotes every text, and pandas' is ten times slower."""
    cells = [_cells(column).fill_null("") for column in columns]
    lines = pc.binary_join_element_wise(pc.binary_join_element_wise(*cells, separator), "", "\n")
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[0].as_buffer()


def _cells(column: pa.Array) -> pa.Array:
    if not (is_text(column.type) or pa.types.is_dictionary(column.type)):
        return column.cast(pa.string())
    coded = column.dictionary_encode()
    text = coded.dictionary.cast(pa.string())
    formula = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NEGATIVE_NUMBER)
    )
    text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    # Some spreadsheets split at ";" and tabs too, which could start a cell in the middle of an id.
    return pc.if_else(pc.match_substring_regex(text, r'[",;\t\r\n]'), quoted, text).take(coded.indices)


def check_output(path: str | os.PathLike, inputs: Iterable[Any] = ()) -> None:
    """Refuse a path that is, contains or lies inside one of `inputs`. DataFrames there are ignored."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    for given in inputs:
        if isinstance(given, str | os.PathLike) and Path(given).expanduser().exists():
            source = Path(given).expanduser().resolve()
            inside = any(place.exists() and place.samefile(source) for place in (target, *target.parents))
            if inside or target in source.parents:
                raise OutputError(
                    f"Cannot write {path}: it would change the input {given}. Choose another path."
                )


@contextmanager
def atomic_output(path: str | os.PathLike, *, inputs: Iterable[Any] = ()) -> Iterator[Path]:
    """Yield a path that does not exist yet. The file written there replaces `path` if the block succeeds."""
    try:
        check_output(path, inputs)
        target = Path(os.path.realpath(Path(path).expanduser()))
        if target.exists() and not target.is_file():
            raise OutputError(
                f"Cannot write {path}: it is {'a folder' if target.is_dir() else 'not a file'}."
            )
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".goodfast-", dir=target.parent) as folder:
            temporary = Path(folder) / target.name
            yield temporary
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
    except OutputError:
        raise
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror or error}.") from error
