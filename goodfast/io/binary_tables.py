"""Tables in files that are not delimited text: Parquet, Arrow and workbooks."""

import warnings
from collections.abc import Set
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from goodfast.errors import DataError
from goodfast.io.cells import id_text, text_array
from goodfast.io.files import open_bytes
from goodfast.io.json_records import json_table
from goodfast.io.options import ReadOptions, flag
from goodfast.io.tables import HEADER_ROWS, Table, arrow_table, best_header, header_score


def parquet_table(path: Path, options: ReadOptions, known: Set[str]) -> Table:
    """One file, or a folder of parts."""
    packed = path.is_file() and path.suffix.lower() not in (".parquet", ".pq")
    parts = pq.ParquetDataset(_unpacked(path) if packed else path, partitioning=None)
    names = parts.schema.names
    return Table(names, lambda wanted, _: parts.read([names[i] for i in wanted]).columns)


def feather_table(path: Path, options: ReadOptions, known: Set[str]) -> Table:
    return arrow_table(pa.ipc.open_file(_unpacked(path)).read_all())


def _unpacked(path: Path) -> pa.BufferReader:
    with open_bytes(path) as file:
        return pa.BufferReader(file.read())


def workbook_table(path: Path, options: ReadOptions, known: Set[str]) -> Table:
    try:
        book = CalamineWorkbook.from_filelike(_unpacked(path))
        sheet = options.sheet or _only_log_sheet(book, known)
        if sheet not in book.sheet_names:
            raise DataError(f"There is no sheet {sheet!r}. The sheets are: {', '.join(book.sheet_names)}.")
        rows = _cells(book, sheet)
    except CalamineError as error:
        raise DataError(f"It cannot be opened as a workbook ({error}).") from None
    if not rows:
        raise DataError("The sheet is empty.")
    at = best_header(rows, known)

    def array(i: int) -> pa.Array:
        cells = [None if row[i] == "" else row[i] for row in rows[at + 1 :]]
        # Kept as numbers, so that ids which the spreadsheet rounded are noticed.
        numeric = all(cell is None or type(cell) is float for cell in cells)
        return pa.array(cells, pa.float64()) if numeric else text_array(cells)

    return Table(
        [id_text(name) for name in rows[at]],
        lambda wanted, _: [array(i) for i in wanted],
        at + 2,
        spaced=True,
    )


def _cells(book: CalamineWorkbook, sheet: str, rows: int | None = None) -> list[list[Any]]:
    # Newer releases warn of a changing default about merged cells, with an argument that older ones lack.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return book.get_sheet_by_name(sheet).to_python(skip_empty_area=False, nrows=rows)


def _only_log_sheet(book: CalamineWorkbook, known: Set[str]) -> str:
    if len(book.sheet_names) == 1:
        return book.sheet_names[0]
    scores = {}
    for name in book.sheet_names:
        rows = _cells(book, name, HEADER_ROWS)
        scores[name] = min(3, max((header_score(row, known)[0] for row in rows), default=-1))
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise DataError(
            f"The sheets {' and '.join(map(repr, best))} could each hold the log. "
            f"Choose one with {flag('sheet', 'NAME')}."
        )
    return best[0]


OPENERS = {
    **dict.fromkeys((".parquet", ".pq"), parquet_table),
    **dict.fromkeys((".feather", ".arrow"), feather_table),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), workbook_table),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), json_table),
}
