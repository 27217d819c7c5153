"""What a format's reader hands over: a row for each answer, with each column under its role."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from goodfast.data.schema import ColumnSchema
from goodfast.io.cells import Column
from goodfast.io.columns import find, match, missing_column
from goodfast.io.plan import Plan
from goodfast.io.tables import Table


@dataclass
class Rows:
    """Unparsed columns of equal length, and what their format knows about them."""

    columns: dict[str, Column]  # by role
    own: dict[str, ColumnSchema] = field(default_factory=dict)  # the format's columns and their settings
    features: dict[str, Column] = field(default_factory=dict)
    skip: dict[str, np.ndarray] = field(default_factory=dict)  # reason -> the rows that are not answers
    notes: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)  # the source's other columns
    spaced: bool = False  # as in Table
    source: dict[str, Any] = field(default_factory=dict)  # the fields of a Schema that describe the source
    maxima: np.ndarray | None = None  # each row's full marks, where questions have their own
    student_names: Column | None = None  # where a quiz tool gives a name beside the student's id


class Reader(NamedTuple):
    """A format that shares its module with another."""

    recognises: Callable[[Table], bool]
    read: Callable[[Table, Plan], Rows]
    NAMES: Sequence[str]


def named(**names: str) -> dict[str, ColumnSchema]:
    """A format's columns that need no settings, by role."""
    return {role: ColumnSchema(name) for role, name in names.items()}


def names_in(columns: Mapping[str, ColumnSchema]) -> tuple[str, ...]:
    """The names of a format's columns."""
    return tuple(str(column.name) for column in columns.values())


def choose_columns(
    table: Table, plan: Plan, own: Mapping[str, ColumnSchema], by_name: Sequence[str] = ()
) -> dict[str, int]:
    """Each role's position: as the plan says, or as the format does, or for `by_name` by a common name."""
    usual = {role: column.name for role, column in own.items() if column.name and table.has(column.name)}
    return match(table.names, usual | plan.names(table.keys), by_name)


def load_rows(
    table: Table, plan: Plan, positions: Mapping[str, int], own: Mapping[str, ColumnSchema] | None = None
) -> Rows:
    """Load the columns at `positions`, and the plan's features, in one pass.

    A format may add positions under labels of its own, and then takes those out of the result again.
    """
    features = {f"feature {name}": find(table.names, name) for name in plan.features}
    loaded = table.load({**positions, **features})
    used = {*positions.values(), *features.values()}
    return Rows(
        {role: loaded[role] for role in positions},
        dict(own or {}),
        {label.removeprefix("feature "): loaded[label] for label in features},
        ignored=[name for i, name in enumerate(table.names) if i not in used],
        spaced=table.spaced,
        source={"sheet": table.sheet},
    )


def published_rows(
    table: Table,
    plan: Plan,
    own: Mapping[str, ColumnSchema],
    also: Mapping[str, int] | None = None,
    needs_student: bool = True,
) -> Rows:
    """The rows of a table that has the columns `own`. It is known to have no others for time or order."""
    positions = choose_columns(table, plan, own, ("user_id", "question_id", "concept_id", "correct"))
    require_roles(table.names, positions, needs_student and plan.names(table.keys).get("user_id") != "")
    return load_rows(table, plan, positions | dict(also or {}), own)


def require_roles(
    names: Sequence[str], positions: Mapping[str, int], needs_student: bool, advice: str = ""
) -> None:
    """Stop unless there are columns for the student, correctness, and a question or concept."""
    for roles in (["user_id"], ["correct"], ["question_id", "concept_id"])[0 if needs_student else 1 :]:
        if not positions.keys() & roles:
            raise missing_column(names, roles, advice)
