"""`read_log`: the one way in for every log. It opens the source and picks the reader."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from goodfast.data.log import Log
from goodfast.data.schema import Schema
from goodfast.errors import ArgumentError, DataError
from goodfast.io.build import build_log
from goodfast.io.column_settings import refuse_unused_options
from goodfast.io.columns import NAMES_OF_ROLE, key
from goodfast.io.files import is_utf8
from goodfast.io.formats import TABLE_FORMATS, ednet, lines, spanish
from goodfast.io.options import ReadOptions, flag
from goodfast.io.rows import Rows
from goodfast.io.sources import Source, has_encoding, hints_for, is_plain_text, open_table, opened, the_log_in
from goodfast.io.tables import Table

_MARKS_OF_A_WIDE_ROW = slice(1, None)  # the first cell may name the student


def read_log(source: Any, *, schema: Schema | None = None, keep_ids: bool = False, **options: Any) -> Log:
    """Read a log of answers.

    Args:
        source: A file, a folder, a DataFrame, or a `Log`, which is passed through.
        schema: How an earlier log was read (`Log.schema`). Its columns are used where this source has them,
            and each column's settings apply to that column only.
        keep_ids: Whether to keep the record ids and bundle ids as text.
        **options: The reading options in docs/data.md. They override `schema`.

    Returns:
        The answers, grouped by student and in order, with a record of how they were read.
    """
    given, schema = ReadOptions.of(options), schema or Schema()
    if isinstance(source, Log):
        return _already_read(source, given, [name for name, value in options.items() if value is not None])
    with opened(source) as place:
        if isinstance(place, Path) and (
            given.format == "ednet" or (not given.format and ednet.recognises(place))
        ):
            _refuse_options(
                "ednet", given, "columns", "features", "lines", "sheet", "pass_mark", "right_answer"
            )
            rows, format, chosen = ednet.read(place, given), "ednet", given
        else:
            place = the_log_in(place) if isinstance(place, Path) and place.is_dir() else place
            chosen = _with_encoding_and_features(place, given, schema, "encoding" in options)
            rows, format, chosen = _rows_of(place, chosen, schema)
        refuse_unused_options(rows, given, format in TABLE_FORMATS)
        if schema.merge is False and options.get("merge") is None and not given.repeats:
            chosen = replace(chosen, merge=False)
        # An export is in goodfast's own names and units, whatever the training log was like.
        return build_log(
            rows, format, chosen, Schema(features=schema.features) if format == "export" else schema, keep_ids
        )


def _already_read(log: Log, options: ReadOptions, named: list[str]) -> Log:
    """Apply `timestamps`, and refuse any other of the `named` options that the log was not read with.

    A Log's cells are gone, so they cannot be read again in another way.
    """
    if options.timestamps and log.timestamp is not None:
        schema = log.schema.with_options({"timestamps": options.timestamps})
        log = replace(log, schema=schema, timestamps_mark_start=options.timestamps == "start")
    for name in named:
        value = getattr(options, name)
        if name == "features":
            holds = set(value) <= log.extra.keys()
        else:
            asked = log.schema.with_options({name: value})
            same_source = replace(asked, columns={}) == replace(log.schema, columns={})
            changed = [role for role in asked.columns if asked.column(role) != log.schema.column(role)]
            holds = same_source and not any(
                name == "columns" or role in log.schema.columns for role in changed
            )
        if not holds and name != "timestamps":
            raise ArgumentError(
                f"This Log was not read with {name}={value!r}, and that cannot change now. "
                "Give the file or the DataFrame instead."
            )
    return log


def _with_encoding_and_features(
    source: Source, options: ReadOptions, schema: Schema, stated: bool
) -> ReadOptions:
    """`options`, with the model's encoding if the file needs it, and the features that the model reads."""
    if options.encoding != "utf-8" and not has_encoding(source):
        raise ArgumentError("encoding has no effect, since this is not a file of text.")
    # UTF-8 fails on other text, where another encoding would misread UTF-8 without an error.
    if not stated and schema.encoding not in (None, "utf-8") and has_encoding(source) and not is_utf8(source):
        options = replace(options, encoding=str(schema.encoding))
    if schema.features and options.features != ():
        options = replace(options, features=(*schema.features, *(options.features or ())))
    return options


def _rows_of(source: Source, options: ReadOptions, schema: Schema) -> tuple[Rows, str, ReadOptions]:
    """The source's rows, the name of its format, and `options` with the columns that `schema` adds."""
    format = options.format or ("lines" if options.lines else None)
    if format and format not in TABLE_FORMATS:
        if not (isinstance(source, Path) and is_plain_text(source)):
            raise DataError(f"The format {format} is read from its own text files, but this is a table.")
        return *_rows_of_lines(source, format, options, schema), options

    hints = hints_for(options, schema)
    marks = (
        _MARKS_OF_A_WIDE_ROW
        if format == "wide"
        else _position_of_marks((options.columns or {}).get("correct"))
    )
    table = open_table(source, replace(hints, mark_columns=marks))
    # If the header does not name the roles, the file may be laid out as the model's log was, or in lines.
    if format is None and marks is None and not _has_a_row_for_each_answer(table, options, schema):
        if schema.format == "wide":
            format, marks = "wide", _MARKS_OF_A_WIDE_ROW
        else:
            marks = _position_of_marks(schema.column("correct").name)
        if marks is not None:
            table = open_table(source, replace(hints, mark_columns=marks))
        elif isinstance(source, Path) and is_plain_text(source) and len(hints.names & {*table.keys}) < 2:
            first = lines.first_lines(source, options.encoding)
            if spanish.recognises(first) or lines.block_lines(first):
                name = "spanish" if spanish.recognises(first) else "lines"
                return *_rows_of_lines(source, name, options, schema), options

    _refuse_options(format or "table", options, "lines")
    format = format or _format_of(table, schema)
    if format != "export":
        options = replace(
            options, columns=_remembered_columns(table, format, schema, options) | (options.columns or {})
        )
    rows = TABLE_FORMATS[format].read(table, options)
    rows.facts["sheet"] = table.sheet
    return rows, format, options


def _position_of_marks(name: str | None) -> slice | None:
    """The column of marks as a slice of a row, if `name` is a position. The file may then have no header."""
    return slice(int(name) - 1, int(name)) if name and name.isdecimal() and int(name[:9]) > 0 else None


def _has_a_row_for_each_answer(table: Table, options: ReadOptions, schema: Schema) -> bool:
    """Whether the header is a published one, or names correctness and a question or concept."""

    def has(role: str) -> bool:
        own = ((options.columns or {}).get(role), schema.column(role).name)
        named = {key(name) for name in own if name and not name.isdecimal()}
        return not (NAMES_OF_ROLE[role] | named).isdisjoint(table.keys)

    published = any(reader.recognises(table) for name, reader in TABLE_FORMATS.items() if name != "table")
    return published or (has("correct") and (has("question_id") or has("concept_id")))


def _format_of(table: Table, schema: Schema) -> str:
    """A model's own format if the table has all its columns, or else the first that recognises the table."""
    recognised = next(name for name, reader in TABLE_FORMATS.items() if reader.recognises(table))
    names = [column.name for column in schema.columns.values() if column.name]
    if recognised != "export" and schema.format in TABLE_FORMATS and schema.format not in ("wide", "export"):
        usual = [name for name in TABLE_FORMATS[schema.format].NAMES if table.has(name)]
        if table.has(*names) and (names or len(usual) >= 4 or schema.format == "table"):
            return schema.format
    return recognised


def _remembered_columns(table: Table, format: str, schema: Schema, options: ReadOptions) -> dict[str, str]:
    """The columns of `schema` that this table has, and the roles that it leaves empty."""
    reassigned = {key(name) for name in (options.columns or {}).values() if name}
    columns = {
        role: name
        for role, column in schema.columns.items()
        if (name := column.name) == "" or (name and table.has(name) and key(name) not in reassigned)
    }
    if columns.get("user_id") == "" and not NAMES_OF_ROLE["user_id"].isdisjoint(table.keys):
        del columns["user_id"]  # a model of one learner can be asked about many
    if "correct" not in columns or "correct" in (options.columns or {}):
        columns.pop("answer_key", None)
    if format == "wide":
        columns = {role: name for role, name in columns.items() if role in ("user_id", "timestamp", "order")}
        if schema.format == "wide" and (pattern := schema.column("question_id").name) not in (
            None,
            "the header",
        ):
            columns["question_id"] = str(pattern)
    return columns


def _rows_of_lines(path: Path, format: str, options: ReadOptions, schema: Schema) -> tuple[Rows, str]:
    """The rows of a text file that is not a table, and the name of its format."""
    _refuse_options(format, options, "columns", "features", "sheet")
    if format == "spanish":
        _refuse_options(format, options, "lines")
        return spanish.read(path, options), format
    stated = options.lines.count(",") + 2 if options.lines else None
    size = (
        lines.BLOCK_LINES.get(format)
        or stated
        or lines.block_lines(lines.first_lines(path, options.encoding))
    )
    if size is None:
        raise DataError(
            f"Its lines do not form a block for each student. Name them with {flag('lines', 'ROLE,...')}."
        )
    if stated not in (None, size):
        raise ArgumentError(
            f"The format {format} has {size - 1} lines under each heading, not {options.lines}."
        )
    if not stated and schema.lines and schema.lines.count(",") + 2 == size:
        options = replace(options, lines=schema.lines)
    name = next((name for name, count in lines.BLOCK_LINES.items() if count == size), "lines")
    return lines.read(path, options, size), name


def _refuse_options(format: str, options: ReadOptions, *names: str) -> None:
    for name in names:
        if getattr(options, name) not in (None, (), {}):
            raise ArgumentError(f"{name} has no effect on the format {format}.")
