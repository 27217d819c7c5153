"""From marks, as people write them, to the label `correct` and the share of full marks, `credit`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.data.log import UNANSWERED
from goodfast.data.schema import ColumnSchema
from goodfast.errors import DataError
from goodfast.io.cells import NO_VALUE, Column, id_text, is_among, mask
from goodfast.io.options import flag
from goodfast.io.values import as_numbers

RIGHT = ("true", "t", "yes", "y", "correct", "right", "pass", "passed")
WRONG = ("false", "f", "no", "n", "incorrect", "wrong", "fail", "failed")
_ROUNDING = 1e-9  # 0.1 of 3 marks is not exactly 0.3


def scores(texts: pa.Array) -> np.ndarray:
    """Marks as numbers, or NaN. No mark runs into thousands, so a comma or a point is a decimal mark."""
    score = as_numbers(pc.replace_substring(pc.utf8_rtrim(texts, "% "), ",", "."), ".")
    return np.where(mask(pc.ends_with(texts, "%")), score / 100, score)


def scores_of(column: Column) -> np.ndarray:
    """`scores` for each cell of a column."""
    codes, texts = column.distinct()
    return scores(texts)[codes]


def read_marks(
    column: Column, known: ColumnSchema, maxima: np.ndarray | None = None, strict: bool = True
) -> tuple[np.ndarray, np.ndarray | None]:
    """Each row's label, and its credit if full marks are known: as one number, or row by row as `maxima`."""
    full_marks = known.full_marks if maxima is None else maxima
    if full_marks is None:
        return _labels(column, known, strict), None
    share = credit(column, full_marks, strict)
    return _labels_of_credit(share, known.pass_mark, full_marks), share


def _labels(column: Column, known: ColumnSchema, strict: bool = True) -> np.ndarray:
    """int8: 1, 0, or UNANSWERED where the cell is empty or, unless `strict`, unreadable."""
    codes, texts = column.distinct()
    score, empty = scores(texts), is_among(texts, NO_VALUE)
    if known.right_answer is not None:
        wanted = id_text(known.right_answer)
        right = is_among(texts, [wanted.lower()]) | (score == scores(pa.array([wanted]))[0])
        return np.where(empty, UNANSWERED, right).astype(np.int8)[codes]
    right, wrong = is_among(texts, RIGHT), is_among(texts, WRONG)
    unknown = np.isnan(score) & ~(right | wrong | empty)
    other_number = ~np.isnan(score) & (score != 0) & (score != 1) & (known.pass_mark is None)
    if strict:
        if unknown.any() and unknown[codes].any():
            column.refuse(
                unknown[codes], "which is neither right (1, true, yes) nor wrong (0, false, no) nor empty."
            )
        if other_number.any() and other_number[codes].any():
            found = set(score[np.unique(codes)].tolist())
            column.refuse(other_number[codes], f"which is neither 0 nor 1. {_advice_on_scale(found)}")
        if (known.pass_mark or 0) > 1 and (percent := mask(pc.ends_with(texts, "%"))[codes]).any():
            share = flag("pass_mark", f"{(known.pass_mark or 0) / 100:g}")
            column.refuse(percent, f"and 100% is read as 1. Give the pass mark as a share, as in {share}.")
    right = right | (score >= (1 if known.pass_mark is None else known.pass_mark))
    return np.where(empty | unknown | other_number, UNANSWERED, right).astype(np.int8)[codes]


def credit(column: Column, full_marks: float | np.ndarray | None, strict: bool = True) -> np.ndarray:
    """Each mark's share of `full_marks`, NaN where absent. With no `full_marks`, the cells are shares.

    A bonus counts as full marks and a penalty as none. A word, or a percentage, is a share already.
    """
    codes, texts = column.distinct()
    right, wrong = is_among(texts, RIGHT), is_among(texts, WRONG)
    score = np.where(right | wrong, right, scores(texts))
    is_share = right | wrong | mask(pc.ends_with(texts, "%"))
    if strict and (unknown := (np.isnan(score) & ~is_among(texts, NO_VALUE))[codes]).any():
        column.refuse(unknown, "which is not a number. Leave the cell empty if there is no mark.")
    if isinstance(full_marks, np.ndarray):
        share = (score[codes] / np.where(is_share[codes], 1, full_marks)).astype(np.float32)
    else:
        share = (score / np.where(is_share, 1, full_marks or 1)).astype(np.float32)[codes]
    if strict and full_marks is None and (outside := (share < 0) | (share > 1)).any():
        column.refuse(
            outside,
            f"which is not a share from 0 to 1. Give the most that an answer can score with "
            f"{flag('full_marks', 'X')}, or ignore the column with --columns credit=.",
        )
    if strict and 2 * np.count_nonzero(share > 1) > np.count_nonzero(share > 0):
        column.refuse(share > 1, "which is more than full marks, as most of the marks are.")
    return share.clip(0, 1, out=share)


def _labels_of_credit(share: np.ndarray, pass_mark: float | None, full: float | np.ndarray) -> np.ndarray:
    """The labels where full marks are known. They are what is correct, unless there is a pass mark.

    A pass mark below 1 is a share, and one above 1 is in marks. Exactly 1 is one mark, unless each question
    has a maximum of its own.
    """
    needed: float | np.ndarray = 1.0 if pass_mark is None else pass_mark
    if pass_mark is not None and (pass_mark > 1 or (pass_mark == 1 and not isinstance(full, np.ndarray))):
        if pass_mark > (lowest := np.fmin.reduce(np.atleast_1d(full))):
            raise DataError(
                f"A pass mark of {pass_mark:g} is more than a question's full marks of {lowest:g}. "
                f"Give it as a share of full marks, as in {flag('pass_mark', '0.5')}."
            )
        needed = pass_mark / full
    correct = (share >= np.float32(needed - _ROUNDING)).view(np.int8)
    correct[np.isnan(share)] = UNANSWERED
    return correct


def matches_key(chosen: Column, key: Column) -> Column:
    """Whether each chosen answer equals the answer key beside it. A row that lacks either is unanswered."""
    answers, right = (column.without("").values.cast(pa.large_string()) for column in (chosen, key))
    return chosen.holding(pc.equal(answers, right))


def _advice_on_scale(found: set[float]) -> str:
    found = {score for score in found if not np.isnan(score)}
    if found in ({1, 2}, {-1, 1}):
        return f"If one value is right and the other wrong, name the first with {flag('right_answer', 'X')}."
    if found <= {-1, 0, 1}:  # a pass mark would count these rows as wrong answers
        return "If it marks a row that is not an answer, remove those rows or empty those cells."
    return (
        f"For partial credit or another scale, give the highest possible score with "
        f"{flag('full_marks', 'SCORE')}, or the lowest that counts as correct with --pass-mark SCORE, "
        "or both. Leave the cell empty if there was no answer."
    )
