"""A table with a row for each question: its concepts, and any numbers that describe it."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from goodfast.data.concepts import ConceptSets
from goodfast.data.schema import ColumnSchema, Schema
from goodfast.errors import DataError
from goodfast.io.columns import match, missing_column
from goodfast.io.concepts import read_concepts
from goodfast.io.options import ReadOptions
from goodfast.io.sources import hints_for, open_table, opened
from goodfast.io.values import feature


@dataclass(frozen=True)
class Questions:
    """A table of questions, sorted by id."""

    ids: pd.Index  # distinct text
    concepts: list[tuple[str, ...]] | None  # each question's, sorted; None if the table has no such column
    numbers: np.ndarray  # float32 [questions, len(number_names)], NaN where a cell is empty
    number_names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.ids)

    def select(self, keep: np.ndarray) -> "Questions":
        """The questions where `keep` is true."""
        concepts = None if self.concepts is None else list(compress(self.concepts, keep))
        return Questions(self.ids[keep], concepts, self.numbers[keep], self.number_names)


def read_questions(source: Any, schema: Schema | None = None, **options: Any) -> Questions:
    """Read a table of questions from a path or a DataFrame.

    The table has a question's id, optionally its concepts, and any further columns. Those that hold
    numbers are kept, and those that hold text are ignored. A question may have a row for each concept.
    `schema` is a model's, whose names and concept separator are tried first. `options` are `read_log`'s
    `columns`, `concept_separator`, `decimal`, `encoding` and `sheet`.
    """
    if isinstance(source, Questions):
        return source
    chosen, schema = ReadOptions.of(options), schema or Schema()
    with opened(source) as place:
        table = open_table(place, hints_for(chosen, schema))
        roles = ("question_id", "concept_id")
        remembered = {r: name for r in roles if (name := schema.column(r).name) and name in table.names}
        if "question_id" not in remembered and table.has("id") and not table.has("question_id"):
            remembered["question_id"] = "id"
        positions = match(table.names, remembered | (chosen.columns or {}), roles)
        if "question_id" not in positions:
            raise missing_column(table.names, ["question_id"])
        # A column with no name is the index that pandas writes.
        others = [
            i
            for i, name in enumerate(table.names)
            if i not in positions.values() and name and not name.startswith("Unnamed: ")
        ]
        columns = table.load(positions | {str(i): i for i in others})

        question, ids = columns["question_id"].ids()
        missing = question < 0
        for column in columns.values() if table.spaced else ():
            missing &= column.ids()[0] < 0
        if (empty := (question < 0) & ~(missing & table.spaced)).any():
            columns["question_id"].refuse(empty, "but every question needs an id.")
        rows = np.flatnonzero(question >= 0)
        if not len(rows):
            raise DataError("The table has no questions.")

        concepts = None
        if "concept_id" in columns:
            sets, members = ConceptSets(), [frozenset[str]()] * len(ids)
            separator = chosen.concept_separator
            if separator is None and columns["concept_id"].name == schema.column("concept_id").name:
                separator = schema.column("concept_id").concept_separator
            set_of_row, _ = read_concepts(columns["concept_id"], separator, sets)
            for code, number in zip(question[rows].tolist(), set_of_row[rows].tolist(), strict=True):
                members[code] |= sets.sets[number]
            concepts = [tuple(sorted(names)) for names in members]

        numbers = {}
        for column in (columns[str(i)] for i in others):
            values, found = feature(column, ColumnSchema(decimal=chosen.decimal))
            if not found.holds_text and not np.isnan(values).all():
                numbers[column.name] = own = np.full(len(ids), np.nan, np.float32)
                stated = rows[~np.isnan(values[rows])]
                own[question[stated]] = values[stated]
                if (differs := (question >= 0) & ~np.isnan(values) & (own[question] != values)).any():
                    column.refuse(differs, "but another row gives that question a different number.")
        matrix = np.stack(list(numbers.values()), 1) if numbers else np.empty((len(ids), 0), np.float32)
        return Questions(pd.Index(ids.to_pandas(), dtype=str), concepts, matrix, tuple(numbers))
