"""Shared by the formats that are a stream of JSON events, of which only some are answers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from goodfast.data.schema import ColumnSchema
from goodfast.errors import DataError
from goodfast.io.cells import text_array
from goodfast.io.json_records import Record, value_at
from goodfast.io.plan import Plan
from goodfast.io.rows import Rows, published_rows
from goodfast.io.tables import arrow_table

SHARE = "share of full marks"  # the column that a reader works out from an event's score


def cells_of(event: Record, own: Mapping[str, Any], plan: Plan) -> Record:
    """An answer's row: the reader's `own` cells, and any others that the plan names by their paths."""
    return {name: value_at(event, name.split(".")) for name in plan.own_names} | dict(own)


def share_of(score: Any, least: Any, most: Any) -> float | None:
    """Where a score lies from 0 to 1, if all three are numbers."""
    if not all(isinstance(value, int | float) for value in (score, least, most)) or most <= least:
        return None
    return min(max((score - least) / (most - least), 0), 1)


def answer_rows(answers: Sequence[Record], others: int, own: Mapping[str, ColumnSchema], plan: Plan) -> Rows:
    """The Rows of `answers`. The tool's own verdict is the mark, unless there is none or a pass mark."""
    if not answers:
        raise DataError(f"None of its {others:,} events is a marked answer.")
    verdict, by_score = str(own["correct"].name), plan.mark_setting("pass_mark") is not None
    for answer in answers:
        if answer[SHARE] is not None and (by_score or answer[verdict] is None):
            answer[verdict] = answer[SHARE]
    cells = {name: [answer[name] for answer in answers] for name in answers[0]}
    present = {name: text_array(values) for name, values in cells.items() if values.count(None) < len(values)}
    table = arrow_table(pa.table(present), "answer")
    columns = {**own, "correct": replace(own["correct"], full_marks=1), "credit": ColumnSchema(SHARE)}
    rows = published_rows(table, plan, columns)
    rows.notes += [f"Left out {others:,} events that are not answers."] if others else []
    return rows
