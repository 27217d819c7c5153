"""Everything that a user can say about how to read a log.

The command line imports this module for its help, so it must import nothing heavy.
"""

import codecs
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any

from goodfast.errors import ArgumentError, require_choice

ROLES = (
    "user_id", "question_id", "concept_id", "correct", "credit", "timestamp", "elapsed_ms",
    "record_id", "order", "bundle_id", "answer_key",
)  # fmt: skip
FORMATS = (
    "table", "wide", "export",
    "moodle", "google-forms", "microsoft-forms", "canvas", "kahoot", "gradescope", "xapi", "open-edx", "anki",
    "assist2009", "assist2012", "assist2017", "assist2017-actions", "ednet", "riiid", "spanish", "kddcup2010",
    "datashop", "fsrs", "3-line", "4-line", "pykt-text", "lines", "pykt-csv", "diskt",
)  # fmt: skip
MILLISECONDS = {"days": 86_400_000.0, "s": 1000.0, "ms": 1.0, "us": 1e-3, "ns": 1e-6}
SKIPPED_LINE = "-"


def _option(help: str, default: Any = None, choices: tuple[str, ...] = ()) -> Any:
    return field(default=default, metadata={"help": help, "choices": choices})


@dataclass(frozen=True)
class ReadOptions:
    """None leaves a choice to the reader, which stops and names the option if the file does not settle it."""

    format: str | None = _option("The log's layout, if it is not recognised.", choices=FORMATS)
    columns: dict[str, str] | None = _option(  # noqa: RUF009 (the default is None)
        "Which column holds what, by name or by position from 1, as in user_id=pupil,correct=3. "
        "An empty name ignores a column."
    )
    features: tuple[str, ...] | None = _option("Further columns to read, as in hints,attempts.")
    lines: str | None = _option(
        "What each line under a student's heading holds, as in concept_id,question_id,correct. - skips one."
    )
    merge: bool = _option("Merge rows that are copies of one answer.", default=True)
    repeats: str | None = _option(
        "Say what repeated rows are: copies to merge, a row for each concept, separate answers to score, "
        "or answers given together.",
        choices=("copies", "concepts", "answers", "together"),
    )
    concept_separator: str | None = _option("What separates the concepts in a cell; '' never splits.")
    timestamps: str | None = _option(
        "Whether a timestamp marks the question's display or the answer.", choices=("start", "end")
    )
    date_order: str | None = _option("Day or month first, in dates like 01/02/2024.", choices=("dmy", "mdy"))
    time_unit: str | None = _option("The unit of timestamps that are numbers.", choices=tuple(MILLISECONDS))
    elapsed_unit: str | None = _option("The unit of the time taken to answer.", choices=("s", "ms"))
    decimal: str | None = _option("The decimal mark, in numbers like 1,234.", choices=(".", ","))
    pass_mark: float | None = _option("With partial credit, the lowest score that counts as correct.")
    full_marks: float | None = _option("The most that an answer can score, which makes marks into credit.")
    right_answer: str | None = _option("The one value that means correct, where every other means wrong.")
    key_row: str | None = _option("The label of the row that holds the right answers, in a mark book.")
    encoding: str = _option("The encoding of a text file.", default="utf-8")
    sheet: str | None = _option("The sheet of a workbook that holds the log.")

    def __post_init__(self) -> None:
        for option in fields(self):
            if (value := getattr(self, option.name)) is None:
                continue
            if option.metadata["choices"]:
                require_choice(option.name, value, option.metadata["choices"])
            if option.name in _CHECKS:
                object.__setattr__(self, option.name, _CHECKS[option.name](value))
        if self.right_answer is not None and (self.pass_mark, self.full_marks) != (None, None):
            raise ArgumentError("Give right_answer, or else pass_mark and full_marks, but not both.")
        if self.repeats not in (None, "answers") and not self.merge:
            raise ArgumentError("repeats has no effect when merging is off. Give only one of the two.")

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "ReadOptions":
        """The options in a mapping of keyword arguments. A misspelt name gets the nearest as a hint."""
        for name in options:
            require_choice("reading option", name, (option.name for option in fields(cls)))
        return cls(**{name: value for name, value in options.items() if value is not None})


def flag(option: str, value: str) -> str:
    """How a message names an option, for the command line and for Python."""
    return f"--{option.replace('_', '-')} {value} ({option}= in Python)"


def _columns(columns: object) -> dict[str, str]:
    """From a mapping, or from the command line's `user_id=pupil,correct=ok`."""
    if isinstance(columns, str) and all("=" in pair for pair in columns.split(",")):
        columns = dict(pair.split("=", 1) for pair in columns.split(","))
    if not isinstance(columns, Mapping):
        raise ArgumentError(f"columns must look like user_id=pupil,correct=ok, not {columns!r}.")
    mapped = {str(role).strip(): "" if name is None else str(name).strip() for role, name in columns.items()}
    for role, name in mapped.items():
        if role not in ROLES and name in ROLES:
            raise ArgumentError(f"In columns, goodfast's name comes first: write {name}={role}.")
        require_choice("column", role, ROLES)
    return mapped


def _names(option: str, names: object) -> list[str]:
    """From a list, or from text with commas between the names."""
    if not isinstance(names, Iterable):
        raise ArgumentError(f"{option} must be a list of names, not {names!r}.")
    return [str(name).strip() for name in (names.split(",") if isinstance(names, str) else names)]


def column_names(option: str, names: object) -> tuple[str, ...]:
    """The distinct names that were given to `option`, as a list or with commas between them."""
    return tuple(dict.fromkeys(filter(None, _names(option, names))))


def _lines(names: object) -> str:
    lines = [name or SKIPPED_LINE for name in _names("lines", names)]
    roles = [name for name in lines if name != SKIPPED_LINE]
    for role in roles:
        require_choice("line", role, ROLES[1:-1])
    if len(set(roles)) < len(roles) or "correct" not in roles or not {"question_id", "concept_id"} & {*roles}:
        raise ArgumentError("lines must name correct, and question_id or concept_id, and none of them twice.")
    return ",".join(lines)


def _concept_separator(separator: object) -> str:
    if not isinstance(separator, str):
        raise ArgumentError(f"concept_separator must be text, not {separator!r}.")
    return separator


def _pass_mark(mark: object) -> float:
    if not isinstance(mark, Real) or not abs(float(mark)) < float("inf"):
        raise ArgumentError(f"pass_mark must be a number, not {mark!r}.")
    return float(mark)


def _full_marks(marks: object) -> float:
    if not isinstance(marks, Real) or not 0 < float(marks) < float("inf"):
        raise ArgumentError(f"full_marks must be a number above 0, not {marks!r}.")
    return float(marks)


def _encoding(encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise ArgumentError(f"Unknown encoding {encoding!r}. Try cp1252 or utf-16.") from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


# Each function checks an option's value, and gives it in its one standard form.
_CHECKS: dict[str, Any] = {
    "columns": _columns,
    "features": lambda names: column_names("features", names),
    "lines": _lines,
    "concept_separator": _concept_separator,
    "pass_mark": _pass_mark,
    "full_marks": _full_marks,
    "right_answer": str,
    "key_row": str,
    "encoding": _encoding,
}
