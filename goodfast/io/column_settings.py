"""Settles how each column is to be read, from the user's options, a model's schema and the format's facts."""

from dataclasses import replace

import numpy as np

from goodfast.data.schema import SETTINGS_OF_ROLE, ColumnSchema, Schema
from goodfast.errors import ArgumentError, DataError
from goodfast.io.cells import Column
from goodfast.io.columns import MEANING, RANKS, key
from goodfast.io.marks import scores
from goodfast.io.options import ReadOptions, flag
from goodfast.io.rows import Rows


def settle_columns(rows: Rows, options: ReadOptions, schema: Schema) -> dict[str, ColumnSchema]:
    """What is known of each role's column before its cells are parsed.

    The user's options come first. A model's settings come next, but only for the column that they were made
    for. What the format is known to do comes last.
    """
    known = {role: ColumnSchema("") for role, name in (options.columns or {}).items() if not name}
    for role, column in rows.columns.items():
        names = SETTINGS_OF_ROLE.get(role, ())
        facts = {name: rows.facts[name] for name in names if name in rows.facts}
        given = {name: value for name in names if (value := getattr(options, name)) is not None}
        if role == "correct" and "credit" in rows.columns:
            given.pop("full_marks", None)
        before = schema.column(role)
        remembered = before.settings() if before.name is None or key(before.name) == key(column.name) else {}
        if before.name is None and "elapsed_unit" in facts:  # this column's own name gives its unit
            remembered.pop("elapsed_unit", None)
        if role == "correct" and given:
            facts, remembered = {}, {}  # a pass mark and a right answer exclude each other
        if remembered.get("pass_mark", 0) > 1 and "pass_mark" not in facts:
            _refuse_another_scale(column, remembered["pass_mark"])
        if remembered.get("right_answer", "1") not in ("0", "1"):
            _refuse_another_code(column, remembered["right_answer"])
        known[role] = ColumnSchema(column.name, **facts | remembered | given)
    return known


def settle_feature(column: Column, name: str, options: ReadOptions, schema: Schema) -> ColumnSchema:
    """What is known of an extra feature's column before its cells are parsed."""
    before = schema.features.get(name, ColumnSchema())
    return replace(before, name=column.name, decimal=options.decimal or before.decimal)


def _refuse_another_scale(column: Column, pass_mark: float) -> None:
    """Under a pass mark above 1, a column of ones and zeros would hold no right answer at all."""
    score = scores(column.distinct()[1])
    found = set(score[~np.isnan(score)].tolist())
    if found == {0, 1} or (found == {1} and key(column.name) in RANKS["correct"][0]):
        raise DataError(
            f"{column.name!r} holds only 0 and 1, but the model's training log had a pass mark of "
            f"{pass_mark:g}. If 1 is a right answer here, use {flag('pass_mark', '1')}. "
            f"If not, use --pass-mark {pass_mark:g}."
        )


def _refuse_another_code(column: Column, right_answer: str) -> None:
    """If neither 0 nor 1 means right, a column of ones and zeros would hold no right answer at all."""
    score = scores(column.distinct()[1])
    if set(score[~np.isnan(score)].tolist()) == {0, 1} and not column.is_among([right_answer.lower()]).any():
        raise DataError(
            f"{column.name!r} holds 0 and 1, but in the model's training log a right answer was "
            f"{right_answer!r}. Say which value is right here with {flag('right_answer', 'X')}."
        )


def refuse_unused_options(rows: Rows, options: ReadOptions, is_table: bool) -> None:
    """An option that describes a column which was not read shows that the user expects another reading."""
    for role, names in SETTINGS_OF_ROLE.items():
        for name in names:
            # These two are also parameters of a tracer, which reads tables with and without their columns.
            allowed = name in ("decimal", "full_marks") or (
                is_table and name in ("timestamps", "concept_separator")
            )
            if role not in rows.columns and getattr(options, name) is not None and not allowed:
                raise ArgumentError(f"{name} has no effect, since no column was read as {MEANING[role]}.")
