"""JSON logs: a value on each line or one document, flat or with each student's answers nested inside."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import json as arrow_json

from goodfast.errors import DataError
from goodfast.io.cells import Column, Values, text_array
from goodfast.io.columns import find, key
from goodfast.io.files import numbered_texts, read_with_progress
from goodfast.io.plan import Plan
from goodfast.io.tables import Table, arrow_table
from goodfast.progress import tracked

Record = dict[str, Any]


def json_table(path: Path, plan: Plan) -> Table:
    """A row for each answer. No id is rounded."""
    tables, seen = [], 0
    for values in tracked(json_values(path, plan.encoding), "Reading the file", None):
        records = [v if type(v) is dict else _as_record(v, i) for i, v in enumerate(values, seen)]
        tables.append(_as_table(records, seen, plan))
        is_flat = tables[0].column_names[:1] != ["record_number"]
        if not seen and is_flat and (whole := _as_uniform_lines(path, plan, records)) is not None:
            tables = [whole.select(tables[0].column_names)]
            break
        seen += len(values)
    if not any(table.num_columns for table in tables):
        raise DataError("The file is empty.")
    return replace(arrow_table(pa.concat_tables(tables, promote_options="default"), "record"), path=path)


def value_at(value: Any, path: Sequence[str]) -> Any:
    """What nested objects hold under these keys, or None."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def with_json_paths(table: Table, names: Iterable[str]) -> Table:
    """`table`, with a column for each of `names` that is a path like `data.correct` into a column of JSON."""
    paths = [name for name in dict.fromkeys(names) if not table.has(name) and table.has(name.split(".")[0])]
    if not paths:
        return table
    width, holders = len(table.names), [find(table.names, name.split(".")[0]) for name in paths]

    def inside(column: Column, path: Sequence[str]) -> Values:
        codes, texts = column.distinct()
        cells = [_parse(text, 1) if _is_whole(text) else None for text in texts.to_pylist()]
        return text_array(value_at(cell, path) for cell in cells).take(codes)

    def fetch(wanted: list[int], _: set[int]) -> list[Values]:
        loaded = table.load({str(i): i if i < width else holders[i - width] for i in wanted})
        return [
            loaded[str(i)].values if i < width else inside(loaded[str(i)], paths[i - width].split(".")[1:])
            for i in wanted
        ]

    return replace(
        table,
        names=[*table.names, *paths],
        fetch=fetch,
        first_cells=lambda i: table.first_cells(i) if i < width else (),
    )


def _as_uniform_lines(path: Path, plan: Plan, first: list[Record]) -> pa.Table | None:
    """The whole file by Arrow, which is much faster, if every line has the keys and types of `first`."""
    if plan.encoding == "utf-8" and len(first) > 1:
        with suppress(pa.ArrowException, OverflowError), read_with_progress(path) as file:
            schema = pa.schema(pa.array(first).type)
            options = arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
            return arrow_json.read_json(file, arrow_json.ReadOptions(use_threads=False), options)
    return None


def json_values(path: Path, encoding: str) -> Iterator[list[Any]]:
    """The file's top-level values, many at a time: its lines, or the elements of its one array."""
    texts = numbered_texts(path, encoding)
    if not (head := list(islice(texts, 2))):
        return
    first, _, rest = head[0][1].strip().partition("\n")
    if (rest or len(head) > 1) and _is_whole(first):
        for line, text in chain(head, texts):
            # One call for many lines is twice as fast. Empty lines stay, so that errors name the right line.
            lines = [row + "," if row and not row.isspace() else "" for row in text.split("\n")]
            yield _parse("[" + "\n".join(lines).rstrip()[:-1] + "]", line)
    else:
        document = _parse("".join(text for _, text in chain(head, texts)), head[0][0])
        yield document if isinstance(document, list) and not _is_tuples(document) else [document]


def _is_whole(line: str) -> bool:
    """Whether a line is a JSON value by itself."""
    try:
        _parse(line, 1)
    except DataError:
        return False
    return True


def _parse(text: str, first_line: int) -> Any:
    """The value of some JSON, which starts at `first_line` of its file."""
    # This parser is twice as fast as Python's own. Like that one, it takes NaN and rounds no long id.
    from pydantic_core import from_json

    try:
        return from_json(text, cache_strings="keys")
    except ValueError as error:
        problem = re.sub(r"(?<=line )(\d+).*", lambda line: str(int(line[1]) + first_line - 1), str(error))
        raise DataError(
            f"The JSON cannot be read: {problem}. Write one value on each line, or one array."
        ) from None


def _is_tuples(values: list[Any]) -> bool:
    """Whether this is one student's answers as lists, like [[question, correct], ...]."""
    return all(isinstance(v, list) and v and not isinstance(v[0], list | dict) for v in values)


def _as_record(value: Any, number: int) -> Record:
    """A top-level list, which is one student's answers, as an object. Students are numbered from 0."""
    if not isinstance(value, list):
        raise DataError("Every JSON record must be an object, or a list of one student's answers.")
    return {"student_number": number, "answers": value}


def _as_table(records: list[Record], first_number: int, plan: Plan) -> pa.Table:
    """A row for each answer in `records`, which are numbered from `first_number`."""
    columns = _columns(records, plan)
    # A column's first list or object shows whether the column holds answers, or only several concepts.
    nested = {
        name: next((cell for cell in cells if cell and isinstance(cell, list | dict)), [])
        for name, cells in columns.items()
        if {list, dict} & set(map(type, cells))
    }
    if any(isinstance(cell, dict) or _holds_answers(name, cell, plan) for name, cell in nested.items()):
        # The records may be students who have no ids. With this column to choose, reading stops and asks,
        # where it would otherwise take every answer for one learner's.
        numbered = enumerate(records, first_number)
        rows = [row for i, record in numbered for row in _flattened(record, {"record_number": i}, plan)]
        columns = _columns(rows, plan)
    return pa.table({name: text_array(cells) for name, cells in columns.items()})


def _columns(records: list[Record], plan: Plan) -> dict[str, list[Any]]:
    """The first record's keys, and any later ones with a known name. Keeping every key could be quadratic."""
    first = records[0] if records else {}
    later = sorted(
        name for name in set[str]().union(*records) - first.keys() if key(name) in plan.header_names
    )
    return {name: list(map(dict.get, records, repeat(name))) for name in (*first, *later)}


def _holds_answers(name: str, value: Any, plan: Plan) -> bool:
    """Whether a list or an object holds marks, at any depth."""
    if isinstance(value, dict):
        return any(
            key(inner) in plan.mark_names or _holds_answers(inner, item, plan)
            for inner, item in value.items()
        ) or (key(name) in plan.mark_names and not plan.header_names & set(map(key, value)))
    if not isinstance(value, list):
        return False
    is_marks = name == "answers" and _is_tuples(value)
    return is_marks or key(name) in plan.mark_names or any(_holds_answers("", v, plan) for v in value[:1])


def _flattened(record: Record, outer: Record, plan: Plan) -> Iterator[Record]:
    """A row for each answer inside `record`. Each row also gets the plain values of the objects round it."""
    if _is_saved_frame(record, plan):
        record = {name: list(column.values()) for name, column in record.items()}
    inner = {n: v for n, v in record.items() if isinstance(v, list | dict) and _holds_answers(n, v, plan)}
    shared = dict(outer)
    for name, value in record.items():
        if isinstance(value, dict) and name not in inner:
            shared |= {f"{name}.{part}": item for part, item in value.items()}
        elif name not in inner:
            shared[name] = value
    if not inner:
        # A student with an empty list has no answers.
        if [] not in record.values() or any(key(name) in plan.mark_names for name in shared):
            yield shared
        return
    # Beside nested answers, a score is the student's total.
    shared = {name: value for name, value in shared.items() if key(name) not in plan.mark_names}
    for name, value in inner.items():
        around = shared | {"key": name} if len(inner) > 1 else shared  # as in {"ann": [...], "bo": [...]}
        if isinstance(value, dict) and key(name) in plan.mark_names and not _holds_answers("", value, plan):
            yield from (
                around | {"question_id": question, "correct": mark} for question, mark in value.items()
            )
        elif isinstance(value, dict):
            yield from _flattened(value, around, plan)
        elif all(isinstance(item, dict) for item in value):
            yield from (row for item in value for row in _flattened(item, around, plan))
        elif _is_tuples(value):
            yield from (around | _named_tuple(item) for item in value)
        else:
            yield from _zipped(shared | inner, name, plan)
            return


def _is_saved_frame(record: Record, plan: Plan) -> bool:
    """Whether this is a table as pandas saves it: for each column, an object with the same keys."""
    columns = list(record.values())
    alike = all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns)
    return alike and len(columns) > 1 and not plan.mark_names.isdisjoint(map(key, record))


def _named_tuple(values: list[Any]) -> Record:
    names = ("question_id", "correct") if len(values) == 2 else (f"value_{i + 1}" for i in range(len(values)))
    return dict(zip(names, values, strict=True))


def _zipped(record: Record, marks: str, plan: Plan) -> Iterator[Record]:
    """The rows of parallel lists, which are as long as the list under `marks`."""
    count = len(record[marks])
    lists = {name: value for name, value in record.items() if isinstance(value, list)}
    for name, value in lists.items():
        if len(value) != count and key(name) in plan.header_names:
            raise DataError(f"A record has {count:,} values of {marks!r}, but {len(value):,} of {name!r}.")
    parallel = {name: value for name, value in lists.items() if len(value) == count}
    plain = {name: value for name, value in record.items() if name not in lists}
    return (plain | dict(zip(parallel, row, strict=True)) for row in zip(*parallel.values(), strict=True))
