"""Writing results: whole or not at all, never over an input, and with text that stays text."""

import gzip
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.data.blocks import blocks
from goodfast.data.log import UNANSWERED, Log
from goodfast.errors import ArgumentError, OutputError
from goodfast.io.cells import is_text
from goodfast.progress import progress_bar

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NEGATIVE_NUMBER = r"^-(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_OTHER_FORMATS = {".xlsx", ".xls", ".ods", ".json", ".jsonl", ".zip", ".bz2", ".xz", ".zst"}
_ROWS_AT_ONCE = 1 << 18


def prediction_table(log: Log, probability: np.ndarray, unknown: np.ndarray | None = None) -> pd.DataFrame:
    """One row for each row of the log's source, in its order, from one probability for each answer.

    `unknown` marks the answers that the model knows nothing about. It becomes a column if it marks any.
    """
    table = pa.concat_tables(_prediction_blocks(log, probability, unknown))
    return table.to_pandas(types_mapper={pa.int8(): pd.Int8Dtype()}.get)


def write_predictions(
    log: Log, probability: np.ndarray, unknown: np.ndarray | None, path: str | os.PathLike
) -> None:
    """Write `prediction_table` as `write_table` would, a block at a time so that it is never held whole."""
    write_blocks(_prediction_blocks(log, probability, unknown), len(log.answer_of_row), path, ())


def write_table(
    frame: pd.DataFrame | pa.Table, path: str | os.PathLike, *, inputs: Iterable[Any] = ()
) -> None:
    """Write Parquet, TSV or CSV, as the suffix says, but never over one of `inputs`.

    A further .gz compresses TSV and CSV.
    """
    table = frame if isinstance(frame, pa.Table) else pa.Table.from_pandas(frame, preserve_index=False)
    write_blocks([table[block] for block in blocks(len(table))] or [table], len(table), path, inputs)


def _prediction_blocks(log: Log, probability: np.ndarray, unknown: np.ndarray | None) -> Iterator[pa.Table]:
    if len(probability) != len(log):
        raise ArgumentError(f"Got {len(probability):,} probabilities for {len(log):,} answers.")
    answer_of_row = log.answer_of_row if len(log.answer_of_row) else np.arange(len(log))
    unknown = unknown if unknown is not None and unknown.any() else None
    ids = {"user_id": (log.students, log.student), "question_id": (log.questions, log.question)}
    # Skipped rows have no answer, so their ids follow the answers' ids.
    skipped_rows = pd.DataFrame(columns=[*ids, "correct"]) if log.skipped_rows is None else log.skipped_rows
    names = {
        role: pa.chunked_array([pa.array(part, pa.large_string()) for part in (known, skipped_rows[role])])
        for role, (known, _) in ids.items()
    }
    names, seen = {role: parts.combine_chunks() for role, parts in names.items()}, 0
    for block in list(blocks(len(answer_of_row))) or [slice(0, 0)]:
        answer = answer_of_row[block]
        skipped = np.flatnonzero(answer < 0)
        place, seen = seen + np.arange(len(skipped)), seen + len(skipped)
        columns = {}
        for role, (known, codes) in ids.items():
            own = codes[answer].astype(np.int64)
            own[skipped] = len(known) + place
            columns[role] = names[role].take(own)
        correct = log.correct[answer]
        correct[skipped] = skipped_rows["correct"].to_numpy()[place]
        columns["correct"] = pa.array(correct, mask=correct == UNANSWERED)
        columns["probability"] = pa.array(np.asarray(probability)[answer], mask=answer < 0)
        if unknown is not None:
            columns["unknown"] = unknown[answer] & (answer >= 0)
        yield pa.table(columns)


def write_blocks(
    tables: Iterable[pa.Table], rows: int, path: str | os.PathLike, inputs: Iterable[Any]
) -> None:
    """`write_table` for a table of `rows` rows that comes in parts, of which there is at least one."""
    suffixes = [suffix.lower() for suffix in Path(path).suffixes[-2:]] or [""]
    if suffixes[-1] in _OTHER_FORMATS:
        raise OutputError(f"Cannot write {path}: name it .csv, .csv.gz, .tsv or .parquet.")
    separator = "\t" if ".tsv" in suffixes else ","
    tables = iter(tables)
    first = next(tables)
    with ExitStack() as stack:
        temporary = stack.enter_context(atomic_output(path, inputs=inputs))
        advance = stack.enter_context(progress_bar("Writing", rows))
        if suffixes[-1] in (".parquet", ".pq"):
            import pyarrow.parquet as pq  # slow to load

            write = stack.enter_context(pq.ParquetWriter(temporary, first.schema)).write_table
        else:
            # Higher levels of compression take several times as long to save a few per cent.
            opener = partial(gzip.open, compresslevel=1) if suffixes[-1] == ".gz" else open
            file = stack.enter_context(opener(temporary, "wb"))
            file.write(_lines([pa.array([name]) for name in first.column_names], separator))

            def write(table: pa.Table) -> None:
                for batch in table.to_batches(_ROWS_AT_ONCE):
                    file.write(_lines(batch.columns, separator))

        for table in chain([first], tables):
            write(table)
            advance(len(table))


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
    for given in chain.from_iterable(one if isinstance(one, list | tuple) else [one] for one in inputs):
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
