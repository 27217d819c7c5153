"""What a format's reader hands over: the source's rows, under the canonical names."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from goodfast.io.cells import Column
from goodfast.io.columns import key, match
from goodfast.io.options import ReadOptions
from goodfast.io.tables import Table


@dataclass(frozen=True)
class Rows:
    columns: dict[str, Column]
    options: ReadOptions  # the user's, with the format's own facts filled in
    spaced: bool = False  # see Table
    skip: dict[str, np.ndarray] = field(default_factory=dict)  # reason -> rows that are not answers
    notes: list[str] = field(default_factory=list)


def with_defaults(options: ReadOptions, **facts: Any) -> ReadOptions:
    """What the user said overrides what a format is known to do."""
    return replace(options, **{k: v for k, v in facts.items() if getattr(options, k) is None})


def mapped_rows(
    table: Table,
    options: ReadOptions,
    columns: Mapping[str, str],
    extra: Mapping[str, str] | None = None,
    **facts: Any,
) -> Rows:
    """A published table's `columns`, unless the user names others, and `extra` ones for its reader."""
    given = options.columns or {}
    present = {role: name for role, name in columns.items() if table.has([name])}
    ignored = dict.fromkeys(("timestamp", "elapsed_ms", "record_id", "order"), "")
    positions = match(table.names, ignored | present | given | dict(extra or {}))
    # What is known of the format's own column says nothing about another.
    for role, fact in (("timestamp", "timestamps"), ("elapsed_ms", "elapsed_unit")):
        if role in given and key(given[role]) != key(columns.get(role)):
            facts.pop(fact, None)
    return Rows(table.load(positions), with_defaults(options, **facts), table.spaced)
