"""A mark book, with a row for each student and a column for each question. This settles its columns."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from glob import escape

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.errors import DataError
from goodfast.io.cells import NO_VALUE, Column, is_among
from goodfast.io.columns import match
from goodfast.io.formats import moodle, sheets
from goodfast.io.formats.sheets import Question, Sheet
from goodfast.io.formats.wide_rows import SpecialRows, numbers_in, special_rows
from goodfast.io.marks import RIGHT, WRONG, scores
from goodfast.io.options import flag
from goodfast.io.plan import Plan
from goodfast.io.quizzes import question_id
from goodfast.io.rows import Rows
from goodfast.io.tables import HEADER_ROWS, Table, is_mark

NAMES = ()
_STUDENT_NAMES = ("Email address", "Email", "Username", "ID number", "id", "Name", "Full name")
_NUMBER = r"(\d+(?:[.,]\d+)?)"
# A header that ends with its full marks: "Q1 /5", "Q1 (out of 5)" or "Q1 (5 points)".
_OUT_OF = re.compile(
    rf"(.*?\S)\s*[(\[]?(?:(?:/|out of|max\.?:?)\s*{_NUMBER}"
    rf"|(?<=[\s(\[]){_NUMBER}\s*(?:points?|pts?|marks?))[)\]]?",
    re.I | re.S,
)
_SUMMARY = re.compile(
    r"(overall|group|class|final|raw)?((sub)?total|sum|score|grade|marks?|points|average|avg|mean|percent(age)?|%)+"
)
_NOT_MARKED = (*NO_VALUE, "requires grading", "absent", "abs", "excused")
_KEY_ADVICE = f"add a row with the right answers, label it Key, and use {flag('key_row', 'Key')}"


def recognises(table: Table) -> bool:
    """Never, since other tables have columns of ones and zeros too. The user asks for this format."""
    return False


def could_be(table: Table) -> bool:
    """Whether several columns look like one question each."""
    names = table.names[:200]
    marked = sum(all(is_mark(text.lower()) for text in table.sample(i)) for i in range(len(names)))
    return max(marked, sum(map(_is_numbered, names))) >= max(2, len(names) / 2) or any(map(_out_of, names))


def refuse_typed_answers(table: Table) -> None:
    """Stop at the spreadsheet that Google Forms fills, which has what was typed and only the total score."""
    if table.keys[:1] == ["timestamp"] and "score" in table.keys[1:3] and len(table.names) > 3:
        raise DataError(
            "This sheet from Google Forms has what students typed, and no mark for each question. In the "
            f"form, choose Responses, then 'Download responses (.csv)', and give that file. Or {_KEY_ADVICE}."
        )


def read(table: Table, plan: Plan) -> Rows:
    """A row for each cell that holds a mark, or a choice that a key marks."""
    stated = plan.names(table.keys)
    remembered = plan.remembered.column("question_id").name if plan.remembered.format == "wide" else None
    pattern = plan.given.get("question_id") or (None if remembered == "the header" else remembered)
    positions = sheets.stated_columns(table, plan)
    student = None if "user_id" in stated else _student_column(table, set(positions.values()))
    features = match(table.names, {name: name for name in plan.features}, ())
    taken = {*positions.values(), *features.values(), student, *sheets.name_columns(table)}
    free = [i for i in range(len(table.names)) if i not in taken]
    sheet = sheets.load_sheet(table, plan, free or [0], student)
    rows, cells = sheet
    special = special_rows(table, plan, rows, cells, free)
    rows.skip, rows.source["key_row"] = special.skip, special.key_label
    if special.key is None:
        refuse_typed_answers(table)

    chosen = [i for i in free if table.keys[i] and not _is_summary(table.names[i], table.names)]
    if pattern is not None:
        chosen = [i for i in chosen if any(fnmatchcase(table.names[i], one) for one in pattern.split(";"))]
    questions = _questions(table, plan, sheet, special, chosen, pattern is not None)
    # A model's own log has been asked about already.
    if pattern is None and special.key is None and plan.remembered.format != "wide":
        _refuse_other_columns(questions, special.students)
    rows.ignored = [table.names[i] for i in free if i not in questions]
    if "user_id" not in rows.columns:
        numbers = np.maximum(np.cumsum(special.filled) - 1, 0)
        rows.columns["user_id"] = next(iter(cells.values())).holding(pa.array(numbers), "the row's number")
    found = list(questions.values())
    if plan.names_quizzes and plan.quiz:
        found = [question._replace(name=question_id(plan.quiz, question.name)) for question in found]
        rows.source["by_quiz"] = True
    else:
        rows.student_names = None
    return sheets.unpivot(table, plan, rows, found, pattern or "the header")


def _student_column(table: Table, taken: set[int]) -> int | None:
    """The column with a usual name for a student, or else the first if it names or numbers the rows."""
    found = match(table.names, {}, ["user_id"]).get("user_id", sheets.position_of(table, *_STUDENT_NAMES))
    if found is not None or sheets.name_columns(table):
        return found
    first = [text.lower() for text in table.sample(0)]
    is_label = not table.keys[0] or not all(map(is_mark, first))
    is_number = len(set(first)) == len(first) > 2 and all(map(str.isdecimal, first))
    is_question = (
        _is_numbered(table.names[0])
        and not table.names[0].isdecimal()
        and _series(table.names[0]) in map(_series, table.names[1:])
    )
    return 0 if 0 not in taken and (is_label or is_number) and not is_question else None


def _questions(
    table: Table, plan: Plan, sheet: Sheet, special: SpecialRows, chosen: list[int], are_named: bool
) -> dict[int, Question]:
    """Those of the `chosen` columns that hold marks, by position."""
    cells = {i: sheet.cells[i] for i in chosen}
    if special.key is not None:
        keyed = {i: column for i, column in cells.items() if i != special.key_column}
        marks = {i: _against_key(column, special.key) for i, column in keyed.items()}
        return {i: Question(cells[i].name, found) for i, found in marks.items() if found is not None}
    if moodle.recognises(table):
        return {i: question for i, question in moodle.questions(table, sheet).items() if i in cells}
    questions, words = {}, set[str]()
    for i, column in cells.items():
        codes, texts = column.distinct()
        texts = pc.if_else(is_among(texts, _NOT_MARKED), "", texts)
        held = {text.lower() for text in texts.take(np.unique(codes[special.students])).to_pylist()} - {""}
        if held <= {*RIGHT, *WRONG} or not np.isnan(scores(pa.array(held, pa.string()))).all():
            name, full = _out_of(column.name) or (column.name, None)
            if special.maxima is not None and (stated := numbers_in(column)[special.maxima]) >= 0:
                full = float(stated)
            if full != 0 and (held or _is_numbered(name)):
                questions[i] = Question(
                    name, column.holding(pa.DictionaryArray.from_arrays(codes, texts)), full
                )
            words |= held
        elif plan.options.right_answer is not None and (are_named or _is_numbered(column.name)):
            questions[i] = Question(column.name, column.holding(pa.DictionaryArray.from_arrays(codes, texts)))
        elif are_named or (
            _is_numbered(column.name)
            and _series(column.name) in {_series(cells[j].name) for j in cells if j != i}
        ):
            raise DataError(
                f"{column.name!r} holds answers like {min(held)[:40]!r}, and not marks. "
                f"To mark them, {_KEY_ADVICE}."
            )
    if words & {"t", "f"} and plan.options.right_answer is None and plan.remembered.format != "wide":
        raise DataError(
            f"T and F may be marks, or what students chose. If T means right, use "
            f"{flag('right_answer', 'T')}. If they are choices, {_KEY_ADVICE}."
        )
    if any(question.full_marks for question in questions.values()):
        usual = plan.options.full_marks or plan.remembered.column("correct").full_marks
        questions = {
            i: q if q.full_marks or not usual else q._replace(full_marks=usual) for i, q in questions.items()
        }
        if are_named and (lacking := [q.name for q in questions.values() if not q.full_marks]):
            raise DataError(
                f"Only some questions give their full marks. Give those of {lacking[0]!r} with "
                f"{flag('full_marks', 'X')}."
            )
    return questions


def _against_key(column: Column, key_row: int) -> Column | None:
    """Whether each choice is the key's, in any letter case. A column with no key is no question."""
    codes, texts = column.distinct()
    key = texts[codes[key_row]].as_py()
    if not key:
        return None
    right = is_among(texts, [key.lower()]) | (scores(texts) == scores(pa.array([key]))[0])
    return column.holding(pa.array(right, mask=is_among(texts, ("", "-", "absent"))).take(codes))


def _refuse_other_columns(questions: Mapping[int, Question], students: np.ndarray) -> None:
    """Stop at a column of numbers that is unlike the questions, or that is made from them."""
    found = list(questions.values())
    if len(found) < 2:
        return
    some = np.flatnonzero(students)[: 10 * HEADER_ROWS]
    marks = np.nan_to_num(np.stack([numbers_in(question.marks.take(some)) for question in found], 1))
    is_binary = marks.max(0, initial=0) <= 1
    has_maximum = np.array([question.full_marks is not None for question in found])
    is_numbered = np.array([_is_numbered(question.name) for question in found])
    for is_odd, reason in (
        (_totals(marks), "follows from the other marks"),
        (~has_maximum & has_maximum.any(), "gives no full marks, unlike the others"),
        (~is_numbered & (2 * is_numbered.sum() > len(found)), "is not numbered, unlike the others"),
        (~is_binary & is_binary.any() & ~has_maximum, "goes above 1, unlike some others"),
    ):
        if is_odd.any():
            names = np.array([question.marks.name for question in found])
            odd, others = names[is_odd].tolist(), names[~is_odd].tolist()
            without = flag("columns", f"'question_id={_pattern(others, odd)}'")
            raise DataError(
                f"{odd[0]!r} {reason}, so it may not be a question. If it is not, use {without}. "
                f"If it is, use --columns 'question_id={_pattern(names.tolist(), [])}'."
            )


def _totals(marks: np.ndarray) -> np.ndarray:
    """Which columns are the sum of some columns beside them, or a multiple of the sum of all the others."""
    sums = np.pad(marks.cumsum(1), ((0, 0), (1, 0))).round(6)
    place = {column.tobytes(): i for i, column in enumerate(sums.T + 0.0)}
    found = np.zeros(marks.shape[1], bool)
    for i, column in enumerate(marks.T):
        if len(np.unique(column)) < 3 or marks.shape[1] < 3:  # so few values could agree by chance
            continue
        before, after = (
            (total.round(6) + 0.0).tobytes() for total in (sums[:, i] - column, sums[:, i + 1] + column)
        )
        others = sums[:, -1] - column
        is_multiple = len(column) > 3 and others.std() > 0 and np.corrcoef(column, others)[0, 1] > 0.9995
        found[i] = place.get(before, i) < i - 1 or place.get(after, i) > i + 2 or is_multiple
    return found


def _pattern(wanted: list[str], unwanted: list[str]) -> str:
    """A pattern that fits the `wanted` names and no `unwanted` one."""
    patterns = sorted({escape(_series(name) or name[:1]) + "*" for name in wanted})
    if any(fnmatchcase(name, one) for name in unwanted for one in patterns):
        patterns = list(map(escape, wanted))
    patterns = [pattern.replace(";", "?") for pattern in patterns]
    return re.sub(r"[,'\"\\\n]", "?", ";".join(patterns))


def _out_of(header: str) -> tuple[str, float] | None:
    """A question's name and full marks, if its header gives them."""
    if len(header) > 200 or not (found := _OUT_OF.fullmatch(header)):
        return None
    is_short = re.fullmatch(r"[^\W\d]{1,2}\.? ?\d+", found[1])
    if "/" in header[found.end(1) :] and not (is_short or header[found.end(1)] in " ([\n"):
        return None  # a fraction or a date, as in "Simplify 6/8"
    return found[1] if is_short and "/" in header else header, float((found[2] or found[3]).replace(",", "."))


def _is_numbered(name: str) -> bool:
    return any(map(str.isdecimal, name))


def _series(name: str) -> str:
    """What comes before a name's first digit."""
    return re.split(r"\d", name, maxsplit=1)[0]


def _is_summary(name: str, names: list[str]) -> bool:
    """Whether a header names a total or the like. "Score 2" does not, if there is also a "Score 1"."""
    words = re.sub(r"[^\w%]|_", "", _series(name).casefold()).removesuffix("outof")
    if not _SUMMARY.fullmatch(words):
        return False
    return "total" in words or sum(_is_numbered(n) and _series(n) == _series(name) for n in names) < 2
