"""JSON logs: an object on each line, or one array of objects."""

import json
from collections.abc import Iterator, Set
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from goodfast.errors import DataError
from goodfast.io.cells import Column, text_array
from goodfast.io.columns import key
from goodfast.io.files import open_text
from goodfast.io.options import ReadOptions
from goodfast.io.tables import Table

BLOCK_CHARACTERS = 1 << 22
_SAMPLE_CHARACTERS = 1 << 14
_EXACT_BELOW = 2.0**53

Block = tuple[list[str], pa.Table]  # every key, and the columns of those that could be wanted


def json_table(path: Path, options: ReadOptions, known: Set[str]) -> Table:
    blocks = [
        _uniform(text, known) or _as_text(text, line, known) for line, text in _blocks(path, options.encoding)
    ]
    names = list(dict.fromkeys(chain.from_iterable(keys for keys, _ in blocks)))
    if not names:
        raise DataError("The file is empty.")
    tables = [table for _, table in blocks]
    return Table(names, lambda wanted, _: [_joined(tables, names[i]) for i in wanted], row_word="record")


def _blocks(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """Whole lines, with the number of the first. An array is one block."""
    with open_text(path, encoding) as file:
        line = 1
        while text := file.read(BLOCK_CHARACTERS):
            text += file.read() if text.lstrip().startswith("[") else file.readline()
            yield line, text
            line += text.count("\n")


def _uniform(text: str, known: Set[str]) -> Block | None:
    """Arrow's reading, if every record has the types of the first few. It would round or refuse other ids."""
    with suppress(ValueError, TypeError, OverflowError, RecursionError, pa.ArrowException):
        lines = text[:_SAMPLE_CHARACTERS].split("\n")[:-1]
        kind = pa.array([json.loads(line) for line in lines if line.strip()]).type
        if not pa.types.is_struct(kind):
            return None
        data = text.encode()
        table = arrow_json.read_json(
            pa.BufferReader(data),
            arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            arrow_json.ParseOptions(pa.schema(kind), unexpected_field_behavior="error"),
        )
        useful = table.select([name for name in table.column_names if key(name) in known])
        if all(map(_is_exact, useful.columns)):
            return table.column_names, useful
    return None


def _is_exact(values: pa.ChunkedArray) -> bool:
    if pa.types.is_list(values.type):
        return _is_exact(pc.list_flatten(values))
    if pa.types.is_floating(values.type):
        return not pc.any(pc.greater_equal(pc.abs(values), _EXACT_BELOW)).as_py()
    return not pa.types.is_nested(values.type)


def _as_text(text: str, first_line: int, known: Set[str]) -> Block:
    """Any mixture of types, with whole numbers as they were written."""
    records = _records(text, first_line)
    if not all(isinstance(record, dict) for record in records):
        raise DataError("Every JSON record must be an object, with a key for each column.")
    names = list(dict.fromkeys(chain.from_iterable(records)))
    columns = {
        name: text_array(record.get(name) for record in records) for name in names if key(name) in known
    }
    return names, pa.table(columns or {"": pa.nulls(len(records))})


def _records(text: str, first_line: int) -> list[Any]:
    numbered = [pair for pair in enumerate(text.split("\n"), first_line) if pair[1].strip()]
    lines = [line for _, line in numbered]
    # One call for many lines is twice as fast.
    array = "\n".join(lines) if text.lstrip().startswith("[") else "[" + ",\n".join(lines) + "]"
    try:
        return json.loads(array, parse_int=str)
    except (json.JSONDecodeError, RecursionError) as error:
        place = numbered[min(getattr(error, "lineno", 1), len(lines)) - 1][0]
        raise DataError(
            f"The JSON breaks off at line {place}. Write one object a line, or one array."
        ) from None


def _joined(tables: list[pa.Table], name: str) -> pa.ChunkedArray:
    """One key's values from every block: as text, if the blocks differ in type."""
    parts = [t[name] if name in t.column_names else pa.chunked_array([pa.nulls(len(t))]) for t in tables]
    kinds = {part.type for part in parts} - {pa.null()}
    if len(kinds) > 1:
        parts = [part if part.type == pa.string() else Column(part, name, range(0)).text() for part in parts]
    kind = kinds.pop() if len(kinds) == 1 else pa.string()
    return pa.concat_tables(pa.table([part.cast(kind)], [name]) for part in parts)[name]
