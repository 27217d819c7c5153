"""Tables in files that are not text: Parquet, Arrow and workbooks."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from goodfast.errors import DataError
from goodfast.io.cells import is_text, numbered, text_array
from goodfast.io.files import COMPRESSED, in_natural_order, open_bytes
from goodfast.io.options import flag
from goodfast.io.plan import Plan
from goodfast.io.tables import (
    HEADER_ROWS,
    Table,
    arrow_table,
    best_header,
    header_score,
    names_and_start,
)

_KAHOOT_SHEETS = ("RawReportData Data", "Raw Report Data")  # its other sheets have known names too


def parquet_table(path: Path, plan: Plan) -> Table:
    """One file, or a folder of parts. A column is read when it is needed, so only one is held at a time."""
    import pyarrow.parquet as pq  # slow to load

    parts = in_natural_order(path.glob("part*.parquet")) if path.is_dir() else [path]
    sources = [_unpacked(part) if part.suffix.lower() in COMPRESSED else part for part in parts]
    schema = pq.ParquetFile(sources[0]).schema_arrow

    def load(i: int, repetitive: bool) -> pa.ChunkedArray:
        name = schema.names[i]
        coded = [name] if repetitive and is_text(schema.types[i]) else None
        files = [pq.ParquetFile(source, read_dictionary=coded, pre_buffer=False) for source in sources]
        groups = [
            _narrowed(file.read_row_group(group, [name], use_threads=False))
            for file in files
            for group in range(file.num_row_groups)
        ] or [schema.empty_table().select([i])]
        return pa.concat_tables(groups, promote_options="permissive")[name]

    @cache
    def first_rows() -> pa.RecordBatch | pa.Table:
        return next(pq.ParquetFile(sources[0]).iter_batches(HEADER_ROWS), schema.empty_table())

    def fetch(wanted: list[int], repetitive: set[int]) -> list[Callable[[], pa.ChunkedArray]]:
        return [partial(load, i, i in repetitive) for i in wanted]

    return Table(schema.names, fetch, lambda i: first_rows()[i].to_pylist(), numbered("row"), path=path)


def _narrowed(column: pa.Table) -> pa.Table:
    """A table of one column, in half the memory if it holds 64-bit integers that fit in 32 bits."""
    if column.schema.types == [pa.int64()]:
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.schema({column.column_names[0]: pa.int32()}))
    return column


def feather_table(path: Path, plan: Plan) -> Table:
    """Arrow's own format, as a file or as a stream."""
    data = _unpacked(path)
    opener = pa.ipc.open_file if data.read_at(6, 0) == b"ARROW1" else pa.ipc.open_stream
    return replace(arrow_table(opener(data).read_all()), path=path)


def _unpacked(path: Path) -> pa.BufferReader:
    with open_bytes(path) as file:
        return pa.BufferReader(file.read())


def workbook_table(path: Path, plan: Plan) -> Table:
    """The sheet that the plan names, or else the one whose header has the most known names."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(_unpacked(path))
        usual = [name for name in (plan.remembered.sheet, *_KAHOOT_SHEETS) if name in book.sheet_names]
        sheet = plan.options.sheet or (usual[0] if usual else _only_log_sheet(book, plan))
        if sheet not in book.sheet_names:
            raise DataError(f"There is no sheet {sheet!r}. The sheets are: {', '.join(book.sheet_names)}.")
        rows = _cells(book, sheet)
    except CalamineError as error:
        raise DataError(f"It cannot be opened as a workbook ({error}).") from None
    if not rows:
        raise DataError("The sheet is empty.")
    names, start = names_and_start(rows, best_header(rows, plan.header_names), plan)

    def array(i: int) -> pa.Array:
        cells = [None if row[i] == "" else row[i] for row in rows[start:]]
        # Numbers stay numbers, so that ids which the spreadsheet rounded are noticed.
        numeric = all(cell is None or type(cell) is float for cell in cells)
        return pa.array(cells, pa.float64()) if numeric else text_array(cells)

    return Table(
        names,
        lambda wanted, _: [array(i) for i in wanted],
        lambda i: [row[i] for row in rows[start : start + HEADER_ROWS]],
        numbered("row", start + 1),
        spaced=True,
        path=path,
        sheet=sheet,
        sheet_names=book.sheet_names,
        other_sheet=lambda name: _cells(book, name, HEADER_ROWS),
    )


def _cells(book: Any, sheet: str, rows: int | None = None) -> list[list[Any]]:
    # Newer releases warn of a changing default about merged cells, with an argument that older ones lack.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return book.get_sheet_by_name(sheet).to_python(skip_empty_area=False, nrows=rows)


def _only_log_sheet(book: Any, plan: Plan) -> str:
    if len(book.sheet_names) == 1:
        return book.sheet_names[0]
    scores = {}
    for name in book.sheet_names:
        rows = _cells(book, name, HEADER_ROWS)
        scores[name] = min(3, max((header_score(row, plan.header_names)[0] for row in rows), default=-1))
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise DataError(
            f"The sheets {' and '.join(map(repr, best))} could each hold the log. "
            f"Choose one with {flag('sheet', 'NAME')}."
        )
    return best[0]
