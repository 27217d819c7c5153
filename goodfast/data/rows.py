"""What a format's reader hands over: the source's rows, under the canonical names."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from goodfast.data.cells import Column
from goodfast.data.columns import match
from goodfast.data.options import ReadOptions
from goodfast.data.tables import Table


@dataclass(frozen=True)
class Rows:
    columns: dict[str, Column]
    options: ReadOptions  # the user's, with the format's own facts filled in
    spaced: bool = False  # see Table
    skip: dict[str, np.ndarray] = field(default_factory=dict)  # reason -> rows that are not answers
    notes: list[str] = field(default_factory=list)


def with_defaults(options: ReadOptions, **facts: object) -> ReadOptions:
    """What the user said overrides what a format is known to do."""
    return replace(options, **{k: v for k, v in facts.items() if getattr(options, k) is None})  # type: ignore[arg-type]


def mapped_rows(table: Table, options: ReadOptions, columns: Mapping[str, str], **facts: object) -> Rows:
    """A published table: exactly these columns, unless the user names others."""
    present = {role: name for role, name in columns.items() if table.has([name])}
    ignored = dict.fromkeys(("timestamp", "elapsed_ms", "record_id", "order"), "")
    positions = match(table.names, ignored | present | (options.columns or {}))
    return Rows(table.load(positions), with_defaults(options, **facts), table.spaced)
