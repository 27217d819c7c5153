"""CSV and its relatives: any common separator, with or without a title above the header."""

import csv
import io
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import IO, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from goodfast.data.schema import key
from goodfast.errors import DataError
from goodfast.io.files import head_of, is_utf8, open_text, read_with_progress
from goodfast.io.plan import Plan
from goodfast.io.tables import HEADER_ROWS, Table, best_header, header_score, names_and_start

SEPARATORS = ",\t;| "
MAX_ROW_BYTES = 1 << 23
_CODED = pa.dictionary(pa.int32(), pa.string())
_LONG_RUN = re.compile(r'[^",\t;| \n]{1000,}')


@dataclass(frozen=True)
class Delimited:
    """A delimited file whose layout is known."""

    path: Path
    encoding: str
    separator: str
    width: int
    lines_above: int  # before the first row of values
    rows_above: int  # the same, where a quoted title of two lines counts once, as in a spreadsheet
    quoted: bool = True

    def fetch(self, wanted: list[int], repetitive: set[int]) -> list[pa.ChunkedArray]:
        """The columns at these positions, as text. Empty lines are not rows."""
        last = str(self.width - 1)
        types = {last: pa.binary()} | {str(i): _CODED if i in repetitive else pa.string() for i in wanted}
        try:
            table = self._read(types)
        except pa.ArrowInvalid as error:
            if "UTF8" in str(error):
                raise UnicodeError from None
            if "Could not skip" in str(error):
                raise DataError("The log has a header but no rows.") from None
            if "straddl" in str(error):
                raise DataError(
                    f"A quote is never closed, or a row is over the limit of {MAX_ROW_BYTES >> 20} MB."
                ) from None
            raise
        if len(table) and "\\n" in repr(table[last][-1].as_py()):
            self._refuse_open_quote(len(table) - 1)
        return [table[str(i)] for i in wanted]

    def locate(self, row: int) -> str:
        """A row's number as a spreadsheet shows it. Only a message needs it, so it is counted afresh."""
        quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        number, left = self.rows_above, row
        with open_text(self.path, self.encoding, "replace") as file, suppress(csv.Error):
            # Long cells are shortened, since the csv module has a low limit on their length.
            lines = (_LONG_RUN.sub("x", line) for line in islice(file, self.lines_above, None))
            for cells in csv.reader(lines, delimiter=self.separator, quoting=quoting):
                if cells and not left:
                    break
                left, number = left - bool(cells), number + 1
        return f"row {number + left + 1}"

    def _read(self, types: dict[str, pa.DataType]) -> pa.Table:
        """Arrow can only pass over a row with too few or too many cells, so that is evened and put back."""
        try:
            with read_with_progress(self.path) as file:
                return self._parse(file, types)
        except pa.ArrowInvalid as error:
            if "columns, got" not in str(error):
                raise
        if self.encoding == "utf-8" and not is_utf8(self.path):  # Arrow hands such rows over as text
            raise UnicodeError
        uneven: dict[int, arrow_csv.InvalidRow] = {}

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            uneven[row.number - self.lines_above - 1] = row
            return "skip"

        with read_with_progress(self.path) as file:
            table = self._parse(file, types, set_aside)
        is_uneven = np.zeros(len(table) + len(uneven), bool)
        is_uneven[list(uneven)] = True
        if is_uneven[-1] and '"' in uneven[len(is_uneven) - 1].text:
            self._refuse_open_quote(len(is_uneven) - 1)
        evened = "".join(f"{self._evened(row, found)}\n" for row, found in uneven.items())
        alone = replace(self, encoding="utf-8", lines_above=0)
        table = pa.concat_tables([table, alone._parse(io.BytesIO(evened.encode()), types)])
        in_place = is_uneven[-len(uneven) :].all()  # as a footer is
        return table if in_place else table.take(np.argsort(np.argsort(is_uneven, kind="stable")))

    def _parse(
        self, file: IO[bytes], types: dict[str, pa.DataType], on_uneven: Callable[..., str] | None = None
    ) -> pa.Table:
        return arrow_csv.read_csv(
            file,
            arrow_csv.ReadOptions(
                use_threads=False,  # rows are numbered only on one thread
                block_size=MAX_ROW_BYTES,
                skip_rows=self.lines_above,
                column_names=[str(i) for i in range(self.width)],
                encoding=self.encoding,
            ),
            arrow_csv.ParseOptions(
                delimiter=self.separator,
                quote_char=self.quoted and '"',
                newlines_in_values=self.quoted,
                invalid_row_handler=on_uneven,
            ),
            arrow_csv.ConvertOptions(
                include_columns=list(types), column_types=types, null_values=[""], strings_can_be_null=True
            ),
        )

    def _evened(self, row: int, found: arrow_csv.InvalidRow) -> str:
        """A row with the header's number of cells. Only empty cells at its end may be added or dropped."""
        extra, text = found.actual_columns - self.width, found.text
        if extra < 0:
            return text + self.separator * -extra
        if text.endswith(self.separator * extra):
            return text[:-extra]
        raise DataError(
            f"{self.locate(row).capitalize()} has {found.actual_columns} cells, but the header has "
            f"{self.width}. Put quotes round any cell that contains {self.separator!r}."
        )

    def _refuse_open_quote(self, last_row: int) -> None:
        """Arrow takes all that follows an open quote for one cell of the last row. pandas notices."""
        if self.quoted:
            with open_text(self.path, self.encoding, "replace") as file:
                try:
                    pd.read_csv(file, sep=self.separator, header=None, usecols=[0], dtype="category")
                except pd.errors.ParserError:
                    place = self.locate(last_row).capitalize()
                    raise DataError(f"{place} opens a quote that is never closed.") from None


def delimited_table(path: Path, plan: Plan) -> Table:
    """Find the separator and the header: those under which the most known column names appear."""
    head, choices, known = head_of(path, plan.encoding), [], plan.header_names
    lines = io.StringIO(head)
    for separator in (mark for mark in SEPARATORS if mark in head or mark == ","):
        lines.seek(0)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
        rows, ends = [[""]], [0]
        with suppress(csv.Error):  # a very long cell ends the search
            for row in islice(reader, HEADER_ROWS):
                rows.append(row)
                ends.append(reader.line_num)
        at = best_header(rows, known)
        named, cells = header_score(rows[at], known)
        # A title has words between spaces too, so spaces count only where nothing else separates.
        text = "".join(rows[at]) if named >= 3 else head
        if separator != " " or not any(mark in text for mark in SEPARATORS[:-1]):
            score = named, cells > 1 and not known.isdisjoint(map(key, rows[at])), cells
            choices.append((score, separator, rows, ends, at))
    _, separator, rows, ends, at = max(choices, key=lambda choice: choice[0])
    names, start = names_and_start(rows, at, plan)
    above = max(start - 1, 0)  # `rows` begins with an empty one that the file does not have
    source = Delimited(path, plan.encoding, separator, len(names), ends[above], above)
    return Table(
        names,
        source.fetch,
        lambda i: [row[i] for row in rows[start:] if i < len(row)],
        source.locate,
        spaced=True,
        path=path,
        fetch_unquoted=replace(source, quoted=False).fetch if separator == "\t" and head[0] != '"' else None,
    )
