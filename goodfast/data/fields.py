"""What each field of an answer may hold. Every check takes one value or a whole column."""

from typing import Any

import numpy as np

from goodfast.errors import ArgumentError

MAX_CONCEPTS = 64
MAX_ID_LENGTH = 100_000
LARGEST_NUMBER = 1e30  # float32 has room for the difference of two such
MINUTE_MS = 60_000
_YEAR_1_MS, _YEAR_10000_MS = -62_135_596_800_000, 253_402_300_800_000

# What a value is told if it fails a check. Each follows the name of its field.
TOO_MANY_CONCEPTS = f"must name at most {MAX_CONCEPTS} concepts for one answer"
OUTSIDE_CALENDAR = "must lie between the years 1 and 9999"
NOT_A_SHARE = "must be a share of full marks, from 0 to 1"


class FieldError(ArgumentError):
    """One value of a live answer is refused. `problem` never quotes the value, and so may be sent back."""

    def __init__(self, field: str, problem: str, feature: str | None = None) -> None:
        super().__init__(field, problem, feature)
        self.field, self.problem, self.feature = field, problem, feature

    def __str__(self) -> str:
        return f"{self.feature or self.field} {self.problem}."


def outside_calendar(timestamp: Any) -> Any:
    """Whether a time is one that no date can show. It is refused."""
    return (timestamp < _YEAR_1_MS) | (timestamp >= _YEAR_10000_MS)


def not_a_share(credit: Any) -> Any:
    """Whether a credit is impossible. It is refused."""
    return (credit < 0) | (credit > 1)


def not_a_duration(elapsed_ms: Any) -> Any:
    """Whether a duration is a logger's way to say "unknown". It counts as absent."""
    return (elapsed_ms < 0) | (elapsed_ms >= LARGEST_NUMBER)


def is_precise(timestamp: Any) -> Any:
    """Whether a time shows its seconds. One that does not may stand for a whole minute or day."""
    return timestamp > np.floor(timestamp / MINUTE_MS) * MINUTE_MS  # several times as fast as %


def record_number(record_id: str) -> int | None:
    """The number by which a record id orders answers, or None if it is not a whole number."""
    digits = record_id.removesuffix(".0")  # pandas writes 7.0 in a column that has an empty cell
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) <= 18 else None
