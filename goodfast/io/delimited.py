"""CSV and its relatives: any common separator, with or without a title above the header."""

import csv
import io
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from goodfast.errors import DataError
from goodfast.io.cells import id_text
from goodfast.io.columns import key
from goodfast.io.files import head_of, open_bytes, open_text
from goodfast.io.tables import HEADER_ROWS, Table, best_header, header_score

Types = dict[str, pa.DataType]
_CODED = pa.dictionary(pa.int32(), pa.string())
SEPARATORS = ",\t;| "
_BLOCK_BYTES = 1 << 23  # also the longest row that is sure to be read


@dataclass(frozen=True)
class Delimited:
    path: Path
    encoding: str
    separator: str
    width: int
    skip: int  # lines before the first row of values

    def fetch(self, wanted: list[int], repetitive: set[int]) -> list[pa.ChunkedArray]:
        """The columns at these positions, as text, with one value for every row, empty ones too."""
        # The last column comes too, as bytes: an unclosed quote there would swallow the remaining rows.
        types = {str(self.width - 1): pa.binary()}
        types |= {str(i): _CODED if i in repetitive else pa.string() for i in wanted}
        try:
            table = self._read(types)
        except pa.ArrowInvalid as error:
            raise self._explained(error) from None
        if len(table) and self._holds_rows(id_text(table.column(0)[-1].as_py())):
            raise DataError(f"Row {self.skip + len(table)} opens a quote that is never closed.")
        return [table[str(i)] for i in wanted]

    def _read(self, types: Types) -> pa.Table:
        try:
            with open_bytes(self.path) as file:
                return self._parse(file, types, self.skip, self.encoding)
        except pa.ArrowInvalid as error:
            if "columns, got" not in str(error):
                raise
        return self._read_ragged(types)

    def _read_ragged(self, types: Types) -> pa.Table:
        """Arrow only skips rows with too few or too many cells, so even them and put them back."""
        with open_text(self.path, self.encoding) as text:  # Arrow would print a traceback for bad bytes
            while text.read(_BLOCK_BYTES):
                pass
        ragged: dict[int, str] = {}
        problems: list[DataError] = []

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            try:
                ragged[row.number - self.skip - 1] = self._evened(row)
            except DataError as error:
                problems.append(error)
            return "error" if problems else "skip"

        try:
            with open_bytes(self.path) as file:
                table = self._parse(file, types, self.skip, self.encoding, set_aside)
        except pa.ArrowInvalid as error:
            raise (problems[0] if problems else error) from None
        evened = self._parse(pa.BufferReader("\n".join([*ragged.values(), ""]).encode()), types, 0, "utf-8")
        is_ragged = np.zeros(len(table) + len(ragged), bool)
        is_ragged[list(ragged)] = True
        if not is_ragged[: len(table)].any():  # a footer, which needs no copy
            return pa.concat_tables([table, evened])
        place = np.where(is_ragged, len(table) + is_ragged.cumsum(), (~is_ragged).cumsum()) - 1
        return pa.concat_tables([table, evened]).take(place)

    def _holds_rows(self, cell: str) -> bool:
        """Whether one cell has later lines that all look like rows of the table."""
        lines = [line for line in cell.splitlines()[1:] if line.strip()]
        return bool(lines) and all(line.count(self.separator) >= self.width - 1 for line in lines)

    def _parse(
        self, file: object, types: Types, skip: int, encoding: str, on_ragged: object = None
    ) -> pa.Table:
        return arrow_csv.read_csv(
            file,
            arrow_csv.ReadOptions(
                use_threads=False,  # rows are numbered only on one thread
                block_size=_BLOCK_BYTES,
                skip_rows=skip,
                column_names=[str(i) for i in range(self.width)],
                encoding=encoding,
            ),
            arrow_csv.ParseOptions(
                delimiter=self.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            arrow_csv.ConvertOptions(
                include_columns=list(types),
                column_types=types,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    def _evened(self, row: arrow_csv.InvalidRow) -> str:
        """A row with the header's number of cells. Only empty cells at its end may be added or dropped."""
        extra = row.actual_columns - self.width
        if row.text.count('"') % 2 and (extra > 0 or f'{self.separator}"' in self.separator + row.text):
            raise DataError(f"Row {row.number} opens a quote that is never closed.")
        if extra < 0:
            return row.text + self.separator * -extra
        if row.text.rstrip("\r\n").endswith(self.separator * extra):
            return row.text.rstrip("\r\n")[:-extra]
        raise DataError(
            f"Row {row.number} has {row.actual_columns} cells, but the header has {self.width}. "
            f"Put quotes round any cell that contains {self.separator!r}."
        )

    def _explained(self, error: pa.ArrowInvalid) -> Exception:
        if "invalid UTF8" in str(error):
            return UnicodeError()
        if "straddl" in str(error):
            return DataError(
                f"A row is over the limit of {_BLOCK_BYTES >> 20} MB, or a quote is never closed."
            )
        if "Empty CSV" in str(error) or "Could not skip" in str(error):
            return DataError("The log has a header but no rows.")
        return error


def delimited_table(path: Path, encoding: str, known: Set[str]) -> Table:
    """Find the separator and the header: those under which the most known column names appear."""
    head, choices = head_of(path, encoding), []
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=separator != " ")
        rows, ends = [[""]], [0]
        with suppress(csv.Error):  # a very long cell ends the search
            for row in islice(reader, HEADER_ROWS):
                rows.append(row)
                ends.append(reader.line_num)
        at = best_header(rows, known)
        named, cells = header_score(rows[at], known)
        # A title has words between spaces too, so spaces need a whole header to count.
        if separator != " " or (named >= 3 and not set(SEPARATORS[:-1]) & set("".join(rows[at]))):
            choices.append(
                ((named, len(known & set(map(key, rows[at]))), cells), separator, rows[at], ends[at], at)
            )
    _, separator, header, skip, at = max(choices, key=lambda choice: choice[0])
    source = Delimited(path, encoding, separator, len(header), skip)
    return Table([name.strip() for name in header], source.fetch, first_row=at + 1, spaced=True)
