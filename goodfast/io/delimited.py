"""CSV and its relatives: any common separator, with or without a title above the header."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from goodfast.errors import DataError
from goodfast.io.columns import key
from goodfast.io.files import COMPRESSED, PIECE_CHARACTERS, head_of, open_text
from goodfast.io.tables import HEADER_ROWS, Hints, Table, best_header, header_score, names_and_start
from goodfast.progress import progress_bar

SEPARATORS = ",\t;| "
MAX_ROW_CHARACTERS = 1 << 23
_CODED = pa.dictionary(pa.int32(), pa.string())
# Unicode reserves this character for a program's own use. Here it stands for bytes that cannot be decoded,
# which matter only in the columns that are read.
_UNDECODED = "\uffff"
codecs.register_error("goodfast.mark", lambda error: (_UNDECODED, error.end))  # type: ignore[attr-defined]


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
        """The columns at these positions, as text. Lines that hold nothing are not rows."""
        types = {str(i): _CODED if i in repetitive else pa.string() for i in wanted}
        # Arrow passes over a row with too few or too many cells, so it is evened and put back below.
        uneven: dict[int, tuple[int, str]] = {}

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            uneven[row.number - 1] = row.actual_columns, row.text
            return "skip"

        # A last, uneven row of our own arrives as it was sent unless an open quote swallows it.
        last_row, undecoded = self.separator * self.width, list[bool]()
        size = None if self.path.suffix.lower() in COMPRESSED else self.path.stat().st_size
        with progress_bar("Reading the file", size) as advance:
            table = self._parse(self._blocks(self._pieces(advance, last_row), undecoded), types, set_aside)
        rows = len(table) + len(uneven) - 1
        if uneven.pop(rows, None) != (self.width + 1, last_row):
            raise DataError(f"{self.locate(rows).capitalize()} opens a quote that is never closed.")
        if uneven:
            evened = "\n".join(self._evened(row, *found) for row, found in uneven.items())
            table = pa.concat_tables([table, self._parse(iter([f"{evened}\n".encode()]), types, None)])
            is_uneven = np.zeros(rows, bool)
            is_uneven[list(uneven)] = True
            if is_uneven[: -len(uneven)].any():  # a footer is in its place already
                table = table.take(np.argsort(np.argsort(is_uneven, kind="stable")))
        for column in table.columns if undecoded else ():
            if pc.any(pc.match_substring(column.cast(pa.string()), _UNDECODED)).as_py():
                raise UnicodeError
        return table.columns

    def locate(self, row: int) -> str:
        """A row's number as a spreadsheet shows it. Only a message needs it, so it is counted afresh."""
        quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        number, left = self.rows_above, row
        with open_text(self.path, self.encoding, "replace") as file, suppress(csv.Error):
            # Long cells are shortened, since the csv module has a low limit on their length.
            lines = (_LONG_RUN.sub("x", line) for line in islice(file, self.lines_above, None))
            for cells in csv.reader(lines, delimiter=self.separator, quoting=quoting):
                if any(cell.strip(" \t") for cell in cells):
                    if not left:
                        break
                    left -= 1
                number += 1
        return f"row {number + left + 1}"

    def _blocks(self, pieces: Iterator[str], undecoded: list[bool]) -> Iterator[bytes]:
        """The text as UTF-8, in blocks as long as the longest row, since Arrow lets a row span only two."""
        block: list[bytes] = []
        size = 0
        for text in pieces:
            if _UNDECODED in text:
                undecoded.append(True)
            block.append(text.encode())
            if (size := size + len(text)) >= MAX_ROW_CHARACTERS:
                yield b"".join(block)
                block, size = [], 0
        yield b"".join(block)

    def _pieces(self, advance: Callable[[float], None], last_row: str) -> Iterator[str]:
        """The rows, some whole lines at a time. Lines that hold nothing are left out, and take no memory."""
        nothing = re.compile(f"\\n[\\n \\t{re.escape(self.separator)}]*\\n")
        with open_text(self.path, self.encoding, "goodfast.mark") as file:
            for _ in range(self.lines_above):
                file.readline()
            while text := file.read(PIECE_CHARACTERS):
                rest = file.readline(MAX_ROW_CHARACTERS)
                if len(rest) == MAX_ROW_CHARACTERS:
                    raise DataError(f"A row is over the limit of {MAX_ROW_CHARACTERS >> 20} MB.")
                advance(len(text) + len(rest))
                piece = f"\n{text}{rest}"
                yield nothing.sub("\n", piece if piece.endswith("\n") else piece + "\n")[1:]
        yield f"{last_row}\n"

    def _parse(self, blocks: Iterator[bytes], types: dict[str, pa.DataType], on_uneven: object) -> pa.Table:
        """The columns in `types`. `on_uneven` is given each row that has too few or too many cells."""
        file = SimpleNamespace(read=lambda _: next(blocks, b""), closed=False, close=lambda: None)
        try:
            return arrow_csv.read_csv(
                pa.PythonFile(file, "r"),
                arrow_csv.ReadOptions(
                    use_threads=False,  # rows are numbered only on one thread
                    block_size=1 << 30,  # more than any of `blocks`
                    column_names=[str(i) for i in range(self.width)],
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.separator,
                    quote_char=self.quoted and '"',
                    newlines_in_values=self.quoted,
                    invalid_row_handler=on_uneven,
                ),
                arrow_csv.ConvertOptions(
                    include_columns=list(types),
                    column_types=types,
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:  # with well-formed text and any number of cells allowed, nothing else fails
            raise DataError(
                f"A quote is never closed, or a row is over the limit of {MAX_ROW_CHARACTERS >> 20} MB."
            ) from None

    def _evened(self, row: int, cells: int, text: str) -> str:
        """A row with the header's number of cells. Only empty cells at its end may be added or dropped."""
        extra = cells - self.width
        if extra < 0:
            return text + self.separator * -extra
        if text.endswith(self.separator * extra):
            return text[:-extra]
        raise DataError(
            f"{self.locate(row).capitalize()} has {cells} cells, but the header has {self.width}. "
            f"Put quotes round any cell that contains {self.separator!r}."
        )


_LONG_RUN = re.compile(r'[^",\t;| \n]{1000,}')


def delimited_table(path: Path, hints: Hints) -> Table:
    """Find the separator and the header: those under which the most known column names appear."""
    head, choices = head_of(path, hints.encoding), []
    lines = io.StringIO(head)
    for separator in (mark for mark in SEPARATORS if mark in head or mark == ","):
        lines.seek(0)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
        rows, ends = [[""]], [0]
        with suppress(csv.Error):  # a very long cell ends the search
            for row in islice(reader, HEADER_ROWS):
                rows.append(row)
                ends.append(reader.line_num)
        at = best_header(rows, hints.names)
        named, cells = header_score(rows[at], hints.names)
        # A title has words between spaces too, so spaces count only where nothing else separates.
        text = "".join(rows[at]) if named >= 3 else head
        if separator != " " or not any(mark in text for mark in SEPARATORS[:-1]):
            score = named, cells > 1 and not hints.names.isdisjoint(map(key, rows[at])), cells
            choices.append((score, separator, rows, ends, at))
    _, separator, rows, ends, at = max(choices, key=lambda choice: choice[0])
    names, start = names_and_start(rows, at, hints)
    above = max(start - 1, 0)  # `rows` begins with an empty one that the file does not have
    source = Delimited(path, hints.encoding, separator, len(names), ends[above], above)
    return Table(
        names,
        source.fetch,
        lambda i: [row[i] for row in rows[start:] if i < len(row)],
        source.locate,
        spaced=True,
        path=path,
        fetch_unquoted=replace(source, quoted=False).fetch if separator == "\t" and head[0] != '"' else None,
    )
