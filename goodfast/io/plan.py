"""The reading plan: the one place that weighs the user's options, a model's schema and a format's columns.

The user's word comes first. A model's comes next, and the format's last. What either of those two knows of
a column holds for a column of that name alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from goodfast.data.schema import SETTINGS_OF_ROLE, ColumnSchema, Schema, key
from goodfast.errors import DataError
from goodfast.io.cells import Column
from goodfast.io.columns import COMMON_NAMES, NAMES_OF_ROLE, RANKS
from goodfast.io.marks import scores
from goodfast.io.options import ReadOptions, flag


@dataclass(frozen=True)
class Plan:
    """How to read one source."""

    options: ReadOptions = field(default_factory=ReadOptions)
    remembered: Schema = field(default_factory=Schema)  # how a model's training log was read
    published_names: frozenset[str] = frozenset()  # the `key` of each column that a format looks for
    encoding: str = "utf-8"
    quiz: str = ""  # what the source's file is called, which tells its questions from another quiz's
    among_several: bool = False  # whether other files belong to the same log

    @property
    def format(self) -> str | None:
        """The format that the user stated."""
        return (
            self.options.format
            or ("lines" if self.options.lines else self.options.key_row and "wide")
            or None
        )

    @property
    def names_quizzes(self) -> bool:
        """Whether the questions of a mark book need its name to tell them from another's."""
        return self.among_several or bool(self.remembered.by_quiz)

    @property
    def given(self) -> dict[str, str]:
        """The columns that the user named, by role."""
        return self.options.columns or {}

    @property
    def features(self) -> tuple[str, ...]:
        """The further columns to read: the model's and the user's, unless the user asks for none."""
        asked = self.options.features
        return () if asked == () else tuple(dict.fromkeys((*self.remembered.features, *(asked or ()))))

    @cached_property
    def own_names(self) -> list[str]:
        """Every column that the user or the model names."""
        remembered = (column.name for column in self.remembered.columns.values())
        return [name for name in (*self.given.values(), *remembered, *self.features) if name]

    @cached_property
    def header_names(self) -> frozenset[str]:
        """The `key` of every name by which a header is known."""
        own = {key(name) for name in self.own_names if not name.isdecimal()}
        return (COMMON_NAMES | self.published_names | own) - {""}

    @cached_property
    def mark_names(self) -> frozenset[str]:
        """The `key` of every name for correctness."""
        own = self.given.get("correct"), self.remembered.column("correct").name
        return NAMES_OF_ROLE["correct"] | {key(name) for name in own if name}

    @property
    def mark_columns(self) -> slice | None:
        """Where a row holds marks, if that is known without a header. The table may then have none."""
        if (self.format or self.remembered.format) == "wide":
            return slice(1, None)  # the first cell may name the student
        name = self.given.get("correct") or self.remembered.column("correct").name or ""
        return slice(int(name) - 1, int(name)) if name.isdecimal() and 0 < int(name[:9]) < 10**8 else None

    def mark_setting(self, name: str) -> Any:
        """A setting for the marks, such as `full_marks`, if the user or the model gives it."""
        given = getattr(self.options, name)
        return getattr(self.remembered.column("correct"), name) if given is None else given

    def names(self, keys: Sequence[str]) -> dict[str, str]:
        """The column for each role that the user or the model settles, in a table with these `keys`."""
        free = set(keys) - {key(name) for name in self.given.values()}
        names = {
            role: name
            for role, column in self.remembered.columns.items()
            if (name := column.name) is not None and (not name or key(name) in free)
        }
        if names.get("user_id") == "" and not NAMES_OF_ROLE["user_id"].isdisjoint(keys):
            del names["user_id"]  # a model of one learner can be asked about many
        if "correct" not in names or "correct" in self.given:
            names.pop("answer_key", None)
        return names | self.given

    def settle(
        self, columns: Mapping[str, Column], own: Mapping[str, ColumnSchema], has_maxima: bool = False
    ) -> dict[str, ColumnSchema]:
        """What is known of each role's column before its cells are parsed.

        `own` is what the format knows. `has_maxima` says that the source gives each question's full marks.
        """
        known = {role: ColumnSchema("") for role, name in self.names(()).items() if not name}
        for role, column in columns.items():
            before = self.remembered.column(role)
            usual, remembered = (
                found.settings() if found.name is None or key(found.name) == key(column.name) else {}
                for found in (own.get(role, ColumnSchema()), before)
            )
            stated = {name: getattr(self.options, name) for name in SETTINGS_OF_ROLE.get(role, ())}
            given = {name: value for name, value in stated.items() if value is not None}
            if before.name is None and "elapsed_unit" in usual:  # this column's own name gives its unit
                remembered.pop("elapsed_unit", None)
            if role == "correct":
                if "credit" in columns and columns["credit"].name != column.name:
                    given.pop("full_marks", None)
                if given:  # a new scale replaces the old, but a new pass mark keeps the maximum
                    kept = () if "right_answer" in given else ("full_marks",)
                    remembered, usual = {n: v for n, v in (usual | remembered).items() if n in kept}, {}
                elif not usual and not has_maxima:
                    _refuse_another_scale(column, ColumnSchema(**remembered))
            known[role] = ColumnSchema(column.name, **usual | remembered | given)
        return known

    def settle_feature(self, name: str, column: Column) -> ColumnSchema:
        """What is known of an extra feature's column before its cells are parsed."""
        before = self.remembered.features.get(name, ColumnSchema())
        return replace(before, name=column.name, decimal=self.options.decimal or before.decimal)


def _refuse_another_scale(column: Column, before: ColumnSchema) -> None:
    """On the training log's scale, a column of ones and zeros may hold no right answer at all."""
    option = "full_marks" if before.full_marks else "pass_mark"
    top, code = getattr(before, option) or 0, before.right_answer
    if top <= 1 and code in (None, "0", "1"):
        return
    score = scores(column.distinct()[1])
    found = set(score[~np.isnan(score)].tolist())
    if code is None and (found == {0, 1} or (found == {1} and key(column.name) in RANKS["correct"][0])):
        raise DataError(
            f"{column.name!r} holds only 0 and 1, but the model's training log had {option}={top:g}. "
            f"If 1 is a right answer here, use {flag(option, '1')}. If not, give it as {top:g}."
        )
    if code is not None and found == {0, 1} and not column.is_among([code.lower()]).any():
        raise DataError(
            f"{column.name!r} holds 0 and 1, but in the model's training log a right answer was "
            f"{code!r}. Say which value is right here with {flag('right_answer', 'X')}."
        )
