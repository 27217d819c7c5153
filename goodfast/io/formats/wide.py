"""A mark book, with a row for each student and a column for each question."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.data.schema import ColumnSchema
from goodfast.errors import DataError
from goodfast.io.cells import NO_VALUE, Column, is_among
from goodfast.io.columns import NAMES_OF_ROLE, match
from goodfast.io.formats import moodle, sheets
from goodfast.io.formats.sheets import Question
from goodfast.io.formats.wide_columns import (
    fits,
    is_in_a_series,
    is_numbered,
    is_summary,
    out_of,
    refuse_other_columns,
)
from goodfast.io.formats.wide_rows import RowKinds, full_marks_of, row_kinds
from goodfast.io.marks import RIGHT, WRONG, scores, scores_of
from goodfast.io.options import flag
from goodfast.io.plan import Plan
from goodfast.io.quizzes import is_question_label, question_id
from goodfast.io.rows import Rows
from goodfast.io.tables import Table, is_mark
from goodfast.io.timestamps import holds_days

NAMES = ()
_STUDENT_NAMES = (*sheets.ADDRESSES, *sheets.LOGINS, "id", "Name", "Full name")
_ABSENT = ("", "-", "absent", "abs", "excused")
_NOT_MARKED = (*NO_VALUE, *_ABSENT, "requires grading")
_KEY_ADVICE = f"add a row with the right answers, label it Key, and use {flag('key_row', 'Key')}"


def recognises(table: Table) -> bool:
    """Never by its cells alone, since other tables have columns of ones and zeros too."""
    return False


def has_numbered_questions(table: Table) -> bool:
    """Whether three of the headers, or most of them, number a question as Q1 does."""
    return sum(map(is_question_label, table.names)) > min(len(table.names) / 2, 2)


def could_be(table: Table) -> bool:
    """Whether several columns look like one question each."""
    names = table.names[:200]
    marked = sum(all(is_mark(text.lower()) for text in table.sample(i)) for i in range(len(names)))
    return max(marked, sum(map(is_numbered, names))) >= max(2, len(names) / 2) or any(map(out_of, names))


def refuse_typed_answers(table: Table) -> None:
    """Stop at the spreadsheet that Google Forms fills, which has what was typed and only the total score."""
    if table.keys[:1] == ["timestamp"] and "score" in table.keys[1:3] and len(table.names) > 3:
        raise DataError(
            "This sheet from Google Forms has what students typed, and no mark for each question. In the "
            f"form, choose Responses, then 'Download responses (.csv)', and give that file. Or {_KEY_ADVICE}."
        )


def read(table: Table, plan: Plan) -> Rows:
    """A row for each cell that holds a mark, or a choice that a key marks."""
    remembered = plan.remembered.column("question_id").name if plan.remembered.format == "wide" else None
    patterns = plan.given.get("question_id") or (None if remembered == sheets.HEADER else remembered)
    positions = sheets.stated_columns(table, plan)
    student = None if "user_id" in plan.names(table.keys) else _student_column(table, set(positions.values()))
    # A date places one quiz among the others of its folder.
    time = sheets.position_of(table, "Date") if plan.names_quizzes else None
    features = match(table.names, {name: name for name in plan.features}, ())
    taken = {*positions.values(), *features.values(), student, time, *sheets.name_columns(table)}
    free = [i for i in range(len(table.names)) if i not in taken]
    rows, cells = sheet = sheets.load_sheet(table, plan, free or [0], student, time)
    if (
        time is not None
        and "timestamp" in rows.columns
        and holds_days(rows.columns["timestamp"], plan.options.decimal)
    ):
        rows.own["timestamp"] = ColumnSchema(time_unit="days")
    kinds = row_kinds(table, plan, rows.columns.get("user_id"), cells, free)

    named = (i for i in free if table.keys[i] and not is_summary(table.names[i], table.names))
    chosen = {i: cells[i] for i in named if patterns is None or fits(table.names[i], patterns)}
    if kinds.key is not None:
        marked = {
            i: _against_key(column, kinds.key.row) for i, column in chosen.items() if i != kinds.key.column
        }
        questions = {i: Question(marks.name, marks) for i, marks in marked.items() if marks is not None}
        rows.source["key_row"] = kinds.key.text
        if patterns is None:
            refuse_other_columns(list(questions.values()), kinds.students)
    elif moodle.recognises(table):
        questions = {i: question for i, question in moodle.questions(table, sheet).items() if i in chosen}
    else:
        refuse_typed_answers(table)
        questions = _questions(chosen, plan, kinds, all_are_questions=patterns is not None)
        if patterns is None:
            refuse_other_columns(list(questions.values()), kinds.students)
        _refuse_unknown_scales(questions, plan, kinds.students)
        if plan.names_quizzes or plan.remembered.format != "wide":  # a model's log has settled it
            _refuse_lone_ticks([cells[i] for i in questions], kinds.students)

    rows.skip, rows.ignored = kinds.skip, [table.names[i] for i in free if i not in questions]
    if "user_id" not in rows.columns:
        numbers = np.maximum(np.cumsum(kinds.filled) - 1, 0)
        rows.columns["user_id"] = next(iter(cells.values())).holding(pa.array(numbers), "the row's number")
    quiz = plan.quiz if plan.names_quizzes else ""
    rows.source["by_quiz"], rows.student_names = bool(quiz) or None, rows.student_names if quiz else None
    found = [question._replace(name=question_id(quiz, question.name)) for question in questions.values()]
    return sheets.unpivot(table, plan, rows, found, patterns or sheets.HEADER)


def _student_column(table: Table, taken: set[int]) -> int | None:
    """The column with a usual name for a student, or else the first if it names or numbers the rows."""
    found = match(table.names, {}, ["user_id"]).get("user_id", sheets.position_of(table, *_STUDENT_NAMES))
    if found is not None or sheets.name_columns(table):
        return found
    first = [text.lower() for text in table.sample(0)]
    if table.keys[0] in NAMES_OF_ROLE["question_id"]:
        raise DataError(
            "This sheet has a row for each question, but a mark book needs one for each student. Copy it, "
            "and paste it into a new sheet with Transpose."
        )
    is_label = not table.keys[0] or not all(map(is_mark, first))
    is_number = len(set(first)) == len(first) > 2 and all(map(str.isdecimal, first))
    is_question = not table.names[0].isdecimal() and is_in_a_series(table.names[0], table.names)
    return 0 if 0 not in taken and (is_label or is_number) and not is_question else None


def _questions(
    columns: Mapping[int, Column], plan: Plan, kinds: RowKinds, all_are_questions: bool
) -> dict[int, Question]:
    """Those of `columns` that hold marks, by position. Other text is ignored, but choices are refused."""
    questions, headers = {}, [column.name for column in columns.values()]
    has_code = plan.mark_setting("right_answer") is not None
    took_t_for_right = plan.remembered.format == "wide" and not plan.remembered.key_row
    for i, column in columns.items():
        codes, texts = column.distinct()
        texts = pc.if_else(is_among(texts, _NOT_MARKED), "", texts)
        held = {text.lower() for text in texts.take(np.unique(codes[kinds.students])).to_pylist()} - {""}
        has_marks = held <= {*RIGHT, *WRONG} or not np.isnan(scores(pa.array(held, pa.string()))).all()
        is_question = all_are_questions or is_in_a_series(column.name, headers)
        may_be_choices = (is_question and not has_marks) or (
            held and held <= {"t", "f"} and not took_t_for_right
        )
        if may_be_choices and not has_code:
            raise DataError(
                f"{column.name!r} holds answers like {min(held)[:40]!r}. If they are what students chose, "
                f"{_KEY_ADVICE}. If one value is the mark for a right answer in every column, name it with "
                f"{flag('right_answer', 'T' if has_marks else 'X')}."
            )
        name, _ = out_of(column.name) or (column.name, None)
        full = full_marks_of(column, kinds.maxima)
        if full != 0 and (is_question or (has_marks and held)):
            marks = column.holding(pa.DictionaryArray.from_arrays(codes, texts))
            questions[i] = Question(name, marks, full)
    if any(question.full_marks for question in questions.values()):
        usual = plan.mark_setting("full_marks")
        return {i: q._replace(full_marks=q.full_marks or usual) for i, q in questions.items()}
    # Full marks that were given for a folder are another quiz's, if this one has only ones and zeros.
    has_scale = plan.names_quizzes and plan.mark_setting("full_marks") is not None
    if has_scale and all(_is_binary(question.marks, kinds.students) for question in questions.values()):
        return {i: q._replace(full_marks=1) for i, q in questions.items()}
    return questions


def _is_binary(marks: Column, students: np.ndarray) -> bool:
    return bool(np.isin(np.nan_to_num(scores_of(marks)[students]), (0, 1)).all())


def _refuse_unknown_scales(questions: Mapping[int, Question], plan: Plan, students: np.ndarray) -> None:
    """Stop at numbers that nothing makes into marks. They may have been typed, or have several maxima."""
    lacking = [question.marks for question in questions.values() if question.full_marks is None]
    if len(lacking) == len(questions):
        if any(plan.mark_setting(name) is not None for name in ("full_marks", "pass_mark", "right_answer")):
            return
        lacking = [marks for marks in lacking if not _is_binary(marks, students)]
    if lacking:
        raise DataError(
            f"The sheet does not give the full marks of {lacking[0].name!r}. Give them for each question "
            "in a row labelled 'Full marks' or, if they are the same for all, with "
            f"{flag('full_marks', 'X')}. If the numbers are what students chose or typed, {_KEY_ADVICE}."
        )


def _refuse_lone_ticks(columns: Sequence[Column], students: np.ndarray) -> None:
    """Stop at a sheet with one mark and empty cells, which may stand for the other mark or for no answer."""
    written, has_mark, has_gap = set[str](), np.zeros_like(students), np.zeros_like(students)
    for column in columns:
        codes, texts = column.distinct()
        if (marked := students & ~column.is_among(_NOT_MARKED)).any():
            written.update(text.lower() for text in texts.take(np.unique(codes[marked])).to_pylist())
            has_mark, has_gap = has_mark | marked, has_gap | column.is_among([""])
        if len(written) > 1:
            return
    if (has_mark & has_gap).any():
        raise DataError(
            f"The only mark in this sheet is {written.pop()!r}, so an empty cell may be a mark too. "
            "Fill each one with its mark, such as 0, or with - where the student gave no answer."
        )


def _against_key(column: Column, key_row: int) -> Column | None:
    """Whether each choice is the key's, in any letter case. A column with no key is no question."""
    codes, texts = column.distinct()
    key = texts[codes[key_row]].as_py()
    if not key:
        return None
    right = is_among(texts, [key.lower()]) | (scores(texts) == scores(pa.array([key]))[0])
    return column.holding(pa.array(right, mask=is_among(texts, _ABSENT) & ~right).take(codes))
