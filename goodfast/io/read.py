"""`read_log`: the one way in for every log."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from goodfast.data.concepts import ConceptSets
from goodfast.data.log import Log
from goodfast.data.schema import SETTINGS_OF_ROLE, Schema
from goodfast.errors import ArgumentError, DataError, MissingColumnError
from goodfast.io import formats
from goodfast.io.columns import MEANING
from goodfast.io.files import is_utf8
from goodfast.io.folders import sources_in
from goodfast.io.join import join
from goodfast.io.options import ReadOptions
from goodfast.io.parse import parse, to_log
from goodfast.io.plan import Plan
from goodfast.io.quizzes import quiz_names
from goodfast.io.rows import Rows
from goodfast.io.sources import Source, explained, has_encoding
from goodfast.io.students import ClassList, unite_students


def read_log(source: Any, *, schema: Schema | None = None, keep_ids: bool = False, **options: Any) -> Log:
    """Read a log of answers.

    Args:
        source: A file, a folder, a list of them, a DataFrame, or a `Log`, which is passed through.
        schema: How an earlier log was read (`Log.schema`). Its columns are used where this source has them,
            and each column's settings apply to that column only.
        keep_ids: Whether to keep the record ids and bundle ids as text.
        **options: The reading options in docs/data.md. They override `schema`.

    Returns:
        The answers, grouped by student and in order, with a record of how they were read.
    """
    given, schema = ReadOptions.of(options), schema or Schema()
    stated = [name for name, value in options.items() if value is not None]
    if isinstance(source, Log):
        return _already_read(source, given, stated)
    if schema.merge is False and "merge" not in stated and not given.repeats:
        given = replace(given, merge=False)
    sources, notes = sources_in(source, given.format)
    whole = Plan(given, schema, formats.PUBLISHED_NAMES, among_several=len(sources) > 1)

    files: list[tuple[Source, Plan, Rows]] = []
    class_lists: list[ClassList] = []
    for place, quiz in zip(sources, quiz_names(sources), strict=True):
        with explained(place):
            plan = replace(whole, quiz=quiz, encoding=_encoding(place, whole, "encoding" in stated))
            try:
                files.append((place, *formats.read_rows(place, plan)))
            except formats.ListsStudentsError as found:
                class_lists.append(found.class_list)
                notes.append(f"Read {place} as a list of the class.")
            except formats.ListsQuestionsError:
                notes.append(f"Left out {place}, which lists questions and holds no answers.")
    if not files:
        raise DataError("None of the files holds answers.")
    _refuse_unused_options(given, [rows for _, _, rows in files], sources)
    for role, name in whole.given.items():
        if not any(role in plan.given for _, plan, _ in files):
            raise MissingColumnError(f"None of the files has a column {name!r}.")
    student_names = unite_students([rows for _, _, rows in files], class_lists)

    sets, parts = ConceptSets(), {}
    for place, plan, rows in files:
        with explained(place):
            parts[plan.quiz] = parse(rows, plan, sets)
    del files, rows
    with explained(source):
        parsed = join(parts, schema.with_options(options), student_names)
        parsed.notes += notes
        return replace(to_log(parsed, whole, sets, keep_ids), student_names=student_names)


def _already_read(log: Log, options: ReadOptions, stated: list[str]) -> Log:
    """Apply `timestamps`, and refuse any other of the `stated` options that the log was not read with.

    A Log's cells are gone, so they cannot be read again in another way.
    """
    if options.timestamps and log.timestamp is not None:
        schema = log.schema.with_options({"timestamps": options.timestamps})
        log = replace(log, schema=schema, timestamps_mark_start=options.timestamps == "start")
    for name in stated:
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


def _encoding(source: Source, plan: Plan, stated: bool) -> str:
    """An encoding that was not named for this very file holds only if the file is not UTF-8.

    UTF-8 fails on other text, where another encoding would misread UTF-8 without an error.
    """
    encoding = plan.options.encoding if stated else plan.remembered.encoding or "utf-8"
    if encoding == "utf-8" or not (isinstance(source, Path) and has_encoding(source)):
        return "utf-8"
    return encoding if (stated and not plan.among_several) or not is_utf8(source) else "utf-8"


def _refuse_unused_options(options: ReadOptions, files: Sequence[Rows], sources: Iterable[Source]) -> None:
    """An option that describes something which was not read shows that the user expects another reading."""
    roles = {role for rows in files for role in rows.columns}
    # These are also parameters of a tracer, which reads logs with and without their columns.
    always_allowed = {"decimal", "timestamps", "concept_separator", *SETTINGS_OF_ROLE["correct"]}
    unused = {
        name: f"no column was read as {MEANING[role]}"
        for role, names in SETTINGS_OF_ROLE.items()
        for name in names
        if role not in roles and name not in always_allowed
    }
    for name, kind in (("sheet", "a workbook"), ("lines", "in blocks of lines"), ("key_row", "a mark book")):
        if not any(rows.source.get(name) for rows in files):
            unused[name] = f"this is not {kind}"
    if all(rows.maxima is not None for rows in files):
        unused["right_answer"] = "each question has its own full marks"
    if options.encoding != "utf-8" and not any(map(has_encoding, sources)):
        unused["encoding"] = "this is not a file of text"
    for name, reason in unused.items():
        if getattr(options, name) is not None:
            raise ArgumentError(f"{name} has no effect, since {reason}.")
