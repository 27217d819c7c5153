"""Everything that can be said about how to read a log. Imports nothing heavy: the command line uses it."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from goodfast.errors import ArgumentError, require_choice

COLUMNS = (
    "user_id", "question_id", "concept_id", "correct", "timestamp", "elapsed_ms",
    "record_id", "order", "bundle_id",
)  # fmt: skip
FORMATS = (
    "table", "assist2009", "assist2012", "assist2017", "ednet", "spanish", "kddcup2010",
    "3-line", "4-line", "pykt-text", "pykt-csv", "diskt",
)  # fmt: skip
MILLISECONDS = {"days": 86_400_000.0, "s": 1000.0, "ms": 1.0, "us": 1e-3, "ns": 1e-6}


def _option(help: str, default: Any = None, choices: tuple[str, ...] = ()) -> Any:
    return field(default=default, metadata={"help": help, "choices": choices})


@dataclass(frozen=True)
class ReadOptions:
    """None leaves a choice to the reader, which stops and names the option if the file does not settle it."""

    format: str | None = _option("The log's layout, if it is not recognised.", choices=FORMATS)
    columns: dict[str, str] | None = _option(  # noqa: RUF009 (the default is None)
        "Which column holds what, as in user_id=pupil,correct=ok. An empty name ignores a column."
    )
    features: tuple[str, ...] | None = _option("Further columns to read, as in hints,attempts.")
    merge: bool = _option("Merge rows that repeat one answer.", default=True)
    concept_separator: str | None = _option("What separates the concepts in a cell; '' never splits.")
    timestamps: str | None = _option(
        "Whether a timestamp marks the question's display or the answer.", choices=("start", "end")
    )
    date_order: str | None = _option("Day or month first, in dates like 01/02/2024.", choices=("dmy", "mdy"))
    time_unit: str | None = _option("The unit of timestamps that are numbers.", choices=tuple(MILLISECONDS))
    elapsed_unit: str | None = _option("The unit of the time taken to answer.", choices=("s", "ms"))
    decimal: str | None = _option("The decimal mark, in numbers like 1,234.", choices=(".", ","))
    pass_mark: float | None = _option("With partial credit, the lowest score that counts as correct.")
    encoding: str = _option("The encoding of a text file.", default="utf-8")
    sheet: str | None = _option("The sheet of a workbook that holds the log.")

    def __post_init__(self) -> None:
        for option in fields(self):
            if option.metadata["choices"] and (value := getattr(self, option.name)) is not None:
                require_choice(option.name, value, option.metadata["choices"])
        if self.columns is not None:
            object.__setattr__(self, "columns", _column_map(self.columns))
        if self.features is not None:
            names = self.features.split(",") if isinstance(self.features, str) else self.features
            object.__setattr__(self, "features", tuple(dict.fromkeys(str(name).strip() for name in names)))
        if not isinstance(self.concept_separator, str | None):
            raise ArgumentError(f"concept_separator must be text, not {self.concept_separator!r}.")
        if not isinstance(self.pass_mark, int | float | None) or self.pass_mark != self.pass_mark:
            raise ArgumentError(f"pass_mark must be a number, not {self.pass_mark!r}.")
        try:
            "".encode(self.encoding)
        except (LookupError, TypeError):
            raise ArgumentError(f"Unknown encoding {self.encoding!r}. Try cp1252 or utf-16.") from None
        object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name.removesuffix("-sig"))

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "ReadOptions":
        """From keyword arguments, offering the nearest name for a misspelt one."""
        for name in options:
            require_choice("reading option", name, (option.name for option in fields(cls)))
        return cls(**options)


def flag(option: str, value: str) -> str:
    """How a message names an option, for the command line and for Python."""
    return f"--{option.replace('_', '-')} {value} ({option}= in Python)"


def _column_map(columns: object) -> dict[str, str]:
    """A mapping, or the command line's `user_id=pupil,correct=ok`."""
    if isinstance(columns, str) and all("=" in pair for pair in columns.split(",")):
        columns = dict(pair.split("=", 1) for pair in columns.split(","))
    if not isinstance(columns, Mapping):
        raise ArgumentError(f"columns must look like user_id=pupil,correct=ok, not {columns!r}.")
    mapped = {str(role).strip(): "" if name is None else str(name).strip() for role, name in columns.items()}
    for role, name in mapped.items():
        if role not in COLUMNS and name in COLUMNS:
            raise ArgumentError(f"In columns, goodfast's name comes first: write {name}={role}.")
        require_choice("column", role, COLUMNS)
    return mapped
