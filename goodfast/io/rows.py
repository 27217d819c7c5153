"""What a format's reader hands over: the source's rows, with each column under its role."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from goodfast.io.cells import Column
from goodfast.io.columns import find, key, match, missing_column
from goodfast.io.options import ReadOptions
from goodfast.io.tables import Table

# A published table is known to have no other columns for these roles, whatever its names suggest.
_NEVER_GUESSED = ("timestamp", "elapsed_ms", "record_id", "order", "bundle_id")


@dataclass
class Rows:
    """Unparsed columns of equal length, and what their format knows about them."""

    columns: dict[str, Column]  # by role
    facts: dict[str, Any] = field(default_factory=dict)  # reading options that hold unless the user differs
    features: dict[str, Column] = field(default_factory=dict)
    skip: dict[str, np.ndarray] = field(default_factory=dict)  # reason -> the rows that are not answers
    notes: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)  # the source's other columns
    spaced: bool = False  # as in Table


def load_rows(table: Table, options: ReadOptions, positions: Mapping[str, int], **facts: Any) -> Rows:
    """Load the columns at `positions`, and the features that `options` asks for, in one pass."""
    features = {f"feature {name}": find(table.names, name) for name in options.features or ()}
    loaded = table.load({**positions, **features})
    used = {*positions.values(), *features.values()}
    return Rows(
        {role: loaded[role] for role in positions},
        facts,
        {label.removeprefix("feature "): loaded[label] for label in features},
        ignored=[name for i, name in enumerate(table.names) if i not in used],
        spaced=table.spaced,
    )


def published_rows(
    table: Table,
    options: ReadOptions,
    columns: Mapping[str, str],
    also: Mapping[str, int] | None = None,
    **facts: Any,
) -> Rows:
    """The rows of a published table whose roles have the names in `columns`, unless the user names others.

    The format's reader takes the columns at the positions in `also` out of the result again.
    """
    given = options.columns or {}
    present = {role: name for role, name in columns.items() if table.has(name)}
    positions = match(table.names, dict.fromkeys(_NEVER_GUESSED, "") | present | given)
    require_roles(table.names, positions, optional=["user_id"] if given.get("user_id") == "" else [])
    # What is known of the format's own column says nothing about another.
    for role, fact in (
        ("timestamp", "timestamps"),
        ("timestamp", "time_unit"),
        ("elapsed_ms", "elapsed_unit"),
    ):
        if role in positions and table.keys[positions[role]] != key(columns.get(role)):
            facts.pop(fact, None)
    return load_rows(table, options, positions | dict(also or {}), **facts)


def require_roles(
    names: Sequence[str], positions: Mapping[str, int], optional: Sequence[str] = (), advice: str = ""
) -> None:
    """Stop unless there are columns for correctness, a question or concept, and the student."""
    for roles in (["user_id"], ["correct"], ["question_id", "concept_id"]):
        if not positions.keys() & roles and roles[0] not in optional:
            raise missing_column(names, roles, advice)
