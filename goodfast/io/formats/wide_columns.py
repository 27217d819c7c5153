"""The columns of a mark book that are not questions, and what a header says of its question."""

import re
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from glob import escape

import numpy as np

from goodfast.data.schema import key
from goodfast.errors import DataError
from goodfast.io.formats.sheets import Question
from goodfast.io.marks import scores_of
from goodfast.io.options import flag

_NUMBER = r"(\d+(?:[.,]\d+)?)"
# A header that ends with its full marks: "Q1 /5", "Q1 (out of 5)" or "Q1 (5 points)".
_OUT_OF = re.compile(
    rf"(.*?\S)\s*[(\[]?(?:(?:/|out of|max\.?:?)\s*{_NUMBER}"
    rf"|(?<=[\s(\[]){_NUMBER}\s*(?:points?|pts?|marks?))[)\]]?",
    re.I | re.S,
)
_SUMMARY = re.compile(
    r"(overall|group|class|final|raw)?"
    r"((sub)?total|sum|score|grade|marks?|points|average|avg|mean|percent(age)?|%)+(outof)?"
)
_ROWS_CHECKED = 500


def out_of(header: str) -> tuple[str, float] | None:
    """A question's name and full marks, if its header gives them."""
    if len(header) > 200 or not (found := _OUT_OF.fullmatch(header)):
        return None
    is_short = re.fullmatch(r"[^\W\d]{1,2}\.? ?\d+", found[1])
    if header[found.end(1)] == "/" and not is_short:
        return None  # a fraction or a date, as in "Simplify 6/8"
    return found[1] if is_short and "/" in header else header, float((found[2] or found[3]).replace(",", "."))


def is_numbered(name: str) -> bool:
    """Whether a header has a number in it."""
    return any(map(str.isdecimal, name))


def is_in_a_series(name: str, names: Sequence[str]) -> bool:
    """Whether a header is like another of `names` up to its number, as Q1 is like Q2."""
    return is_numbered(name) and sum(is_numbered(own) and _stem(own) == _stem(name) for own in names) > 1


def is_summary(name: str, names: Sequence[str]) -> bool:
    """Whether a header names a total or the like. "Score 2" does not, if there is also a "Score 1"."""
    words = key(_stem(name))
    return bool(_SUMMARY.fullmatch(words)) and ("total" in words or not is_in_a_series(name, names))


def fits(name: str, patterns: str) -> bool:
    """Whether a header fits any of the patterns, which have ";" between them."""
    return any(fnmatchcase(name, pattern) for pattern in patterns.split(";"))


def refuse_other_columns(questions: Sequence[Question], students: np.ndarray) -> None:
    """Stop at the columns of numbers that are unlike the questions, or that are made from them."""
    if len(questions) < 2:
        return
    rows = np.flatnonzero(students)[:_ROWS_CHECKED]
    marks = np.nan_to_num(np.stack([scores_of(question.marks.take(rows)) for question in questions], 1))
    names = [question.marks.name for question in questions]
    has_maximum = np.array([question.full_marks is not None for question in questions])
    has_number = np.array(list(map(is_numbered, names)))
    is_a_series = 2 * max(
        Counter(_stem(name) for name in names if is_numbered(name)).values(), default=0
    ) > len(names)
    is_binary = marks.max(0, initial=0) <= 1
    odd = {
        "follows from the other marks": _totals(marks),
        "gives no full marks, unlike the others": ~has_maximum & has_maximum.any(),
        "is not numbered, unlike the others": ~has_number & is_a_series,
    }
    usual = ~np.any(list(odd.values()), axis=0)
    odd["goes above 1, unlike others"] = usual & ~is_binary & ~has_maximum & is_binary[usual].any()
    reasons = {names[i]: reason for reason, found in reversed(odd.items()) for i in np.flatnonzero(found)}
    if reasons:
        listed = "; ".join(f"{name!r} {reason}" for name, reason in list(reasons.items())[:5])
        others = _patterns([name for name in names if name not in reasons], list(reasons))
        needs_maxima = not (is_binary | has_maximum).all()
        raise DataError(
            f"Some columns may not be questions: {listed}. To leave those out, use "
            f"{flag('columns', repr(f'question_id={others}'))}. If all are questions, use --columns "
            f"'question_id={_patterns(names, [])}'."
            + " Give each one's full marks in a row labelled 'Full marks'."
            * needs_maxima
        )


def _totals(marks: np.ndarray) -> np.ndarray:
    """Which columns are the sum of some columns beside them, or a multiple of the sum of all the others."""

    def as_key(column: np.ndarray) -> bytes:
        return (column.round(6) + 0.0).tobytes()  # adding turns -0.0 into 0.0

    sums = np.pad(marks.cumsum(1), ((0, 0), (1, 0)))  # of the first 0, 1, 2, ... columns
    count_summed = {as_key(column): count for count, column in enumerate(sums.T)}
    found = np.zeros(marks.shape[1], bool)
    for i, column in enumerate(marks.T):
        if len(np.unique(column)) < 3 or marks.shape[1] < 3:  # so few values could agree by chance
            continue
        sums_those_before = count_summed.get(as_key(sums[:, i] - column), i) < i - 1
        sums_those_after = count_summed.get(as_key(sums[:, i + 1] + column), i) > i + 2
        others = sums[:, -1] - column
        # A percentage or a mean has been rounded, so it is only nearly a multiple.
        is_multiple = len(column) > 3 and others.std() > 0 and np.corrcoef(column, others)[0, 1] > 0.9995
        found[i] = sums_those_before or sums_those_after or is_multiple
    return found


def _patterns(wanted: Sequence[str], unwanted: Sequence[str]) -> str:
    """Patterns that fit the `wanted` names and no `unwanted` one, and can be pasted into a command."""
    patterns = sorted({escape(_stem(name) or name[:1]) + "*" for name in wanted})
    if any(fnmatchcase(name, pattern) for name in unwanted for pattern in patterns):
        patterns = list(map(escape, wanted))
    return ";".join(re.sub(r"[;,'\"\\\n]", "?", pattern) for pattern in patterns)


def _stem(name: str) -> str:
    """What comes before a header's first digit."""
    return re.split(r"\d", name, maxsplit=1)[0]
