"""The record of how a log was read. A model keeps it, to read later logs and live answers the same way."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

# For each role, the reading options that describe its column.
SETTINGS_OF_ROLE = {
    "concept_id": ("concept_separator",),
    "correct": ("pass_mark", "right_answer", "full_marks"),
    "credit": ("full_marks",),
    "timestamp": ("time_unit", "date_order", "decimal", "timestamps"),
    "elapsed_ms": ("elapsed_unit", "decimal"),
    "order": ("decimal",),
}
# The reading options that describe the source as a whole.
SOURCE_SETTINGS = ("format", "encoding", "sheet", "lines", "key_row", "merge", "repeats")
_NOT_IN_A_KEY = re.compile(r"[^\w%]|_")


def key(name: object) -> str:
    """A column's name without letter case, spaces or punctuation. A per cent sign changes the meaning."""
    return _NOT_IN_A_KEY.sub("", str(name).casefold())


@dataclass(frozen=True)
class ColumnSchema:
    """One column of a source, and how its cells were read.

    The settings are named after the reading options that give them. None means that the column never
    raised the question.
    """

    # "" if the role is to be left empty. None if the settings hold for whichever column is found.
    name: str | None = None
    concept_separator: str | None = None
    pass_mark: float | None = None
    full_marks: float | None = None
    right_answer: str | None = None
    time_unit: str | None = None
    date_order: str | None = None
    timestamps: str | None = None
    elapsed_unit: str | None = None
    decimal: str | None = None
    unit_by_size: str | None = None  # for times that are numbers with no stated unit: the unit of the largest
    newest_first: bool | None = None  # for times: rows with equal times are listed latest first
    holds_text: bool | None = None  # for an extra feature: categories rather than numbers

    def settings(self) -> dict[str, Any]:
        """The settings that are known, by name."""
        return {name: value for name, value in vars(self).items() if name != "name" and value is not None}


@dataclass(frozen=True)
class Schema:
    """For each role, its column and that column's unit, scale and date order; and the source's layout."""

    columns: dict[str, ColumnSchema] = field(default_factory=dict)  # by role, such as "user_id"
    features: dict[str, ColumnSchema] = field(default_factory=dict)  # by the name in `Log.extra`
    format: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    lines: str | None = None
    key_row: str | None = None
    by_quiz: bool | None = None  # whether each question's id begins with the name of its quiz
    merge: bool | None = None
    repeats: str | None = None

    def column(self, role: str) -> ColumnSchema:
        """The record for `role`, which is empty if the log had no such column."""
        return self.columns.get(role, _UNKNOWN)

    def with_options(self, options: Mapping[str, Any]) -> "Schema":
        """A copy that also holds `options`, which are keyword arguments of `read_log`."""
        given = {name: value for name, value in options.items() if value is not None}
        names = given.get("columns") or {}
        if isinstance(names, str):
            names = dict(pair.split("=", 1) for pair in names.split(","))
        columns = dict(self.columns)
        for role, name in names.items():
            role, name = role.strip(), "" if name is None else str(name).strip()
            found = self.column(role).name  # the name in the header, where `name` may be a position
            if found is None or not (key(found) == key(name) or (found and name.isdecimal())):
                columns[role] = ColumnSchema(name)
        # Full marks describe the column of credit if there is one, and else the column of marks.
        has_credit = columns.get("credit", _UNKNOWN).name not in (None, "", self.column("correct").name)
        for role, settings in SETTINGS_OF_ROLE.items():
            own = {name: given[name] for name in settings if name in given}
            if role == ("correct" if has_credit else "credit"):
                own.pop("full_marks", None)
            if own:
                columns[role] = replace(columns.get(role, _UNKNOWN), **own)
        return replace(self, columns=columns, **{n: given[n] for n in SOURCE_SETTINGS if n in given})

    def to_json(self) -> dict[str, Any]:
        """The schema as JSON values, which `from_json` takes."""
        return asdict(self, dict_factory=lambda pairs: {k: v for k, v in pairs if v is not None})

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Schema":
        """The schema that `to_json` gave `saved` for."""
        groups = {
            group: {label: ColumnSchema(**column) for label, column in saved.get(group, {}).items()}
            for group in ("columns", "features")
        }
        return cls(**{**saved, **groups})


_UNKNOWN = ColumnSchema()
