"""DataShop's student-step and transaction exports. An answer is the first attempt at a problem's step."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.data.schema import ColumnSchema
from goodfast.io.cells import Column, is_among
from goodfast.io.columns import find, key, only_one
from goodfast.io.plan import Plan
from goodfast.io.rows import Reader, Rows, named, names_in, published_rows
from goodfast.io.tables import Table
from goodfast.io.values import required_numbers

_SHARED = named(user_id="Anon Student Id", question_id="Problem Name")
# A step's start time is often empty, so its first transaction gives the time.
_STEPS = _SHARED | named(timestamp="First Transaction Time", record_id="Row")
_STEPS["elapsed_ms"] = ColumnSchema("Step Duration (sec)", elapsed_unit="s")
_TRANSACTIONS = _SHARED | named(timestamp="Time", record_id="Transaction Id", order="Row")
_TRANSACTIONS["elapsed_ms"] = ColumnSchema("Duration (sec)", elapsed_unit="s")
_OUTCOMES = ("Correct First Attempt", "First Attempt", "Outcome")
_CONTEXT = {"step": "Step Name", "attempt": "Attempt At Step", "view": "Problem View"}
NAMES = (*names_in(_STEPS), *names_in(_TRANSACTIONS), *_OUTCOMES, *_CONTEXT.values())

# As DataShop writes it, as R renames it, and as either of R and pandas numbers a repeated name.
_CONCEPT_MODEL = re.compile(r"KC(?: ?\((.*)\)|\.\.(.*?)\.)(?:\.\d+)?")
_AUTOMATIC_MODELS = ("singlekc", "uniquestep")  # DataShop adds these to every data set
_RIGHT = ("ok",)
_WRONG = (
    "error",
    "bug",
    "hint",
    "initial_hint",
    "next_hint",
    "previous_hint",
    "hint_level_change",
    "autohelp",
)
_NO_ATTEMPT = ("study", "unknown", "ungraded")


def recognises(table: Table) -> bool:
    """Whether the table has DataShop's columns for the student, the problem and an outcome."""
    return table.has(*names_in(_SHARED)) and any(map(table.has, _OUTCOMES))


def read(table: Table, plan: Plan) -> Rows:
    """Every row, with study trials and later attempts marked to be skipped."""
    # DataShop quotes nothing, so a student's stray quote must not swallow the rows after it.
    table = replace(table, fetch=table.fetch_unquoted or table.fetch)
    given = plan.names(table.keys)
    outcome = next(filter(table.has, _OUTCOMES), "Outcome")
    by_transaction = outcome == "Outcome"
    concepts = _concept_positions(table, given.get("concept_id"))
    if concepts:  # several columns may have the name of one model
        plan = replace(plan, options=replace(plan.options, columns=plan.given | {"concept_id": ""}))
    also = {label: find(table.names, name) for label, name in _CONTEXT.items() if table.has(name)}
    own = (_TRANSACTIONS if by_transaction else _STEPS) | named(correct=outcome)
    own["concept_id"] = ColumnSchema(concept_separator="~~")
    rows = published_rows(table, plan, own, also | {f"concept {i}": i for i in concepts})
    step, attempt, view = (rows.columns.pop(label, None) for label in _CONTEXT)
    if concepts:
        parts = [rows.columns.pop(f"concept {i}") for i in concepts]
        rows.columns["concept_id"] = _joined(parts, "~~", parts[0].name)
    if step is not None and "question_id" not in given:
        parts = [rows.columns["question_id"], step]
        rows.columns["question_id"] = _joined(parts, "::", "Problem Name with Step Name").without("::")

    codes, words = rows.columns["correct"].distinct()
    marks = pc.if_else(is_among(words, _RIGHT), "1", pc.if_else(is_among(words, _WRONG), "0", words))
    rows.columns["correct"] = rows.columns["correct"].holding(pa.DictionaryArray.from_arrays(codes, marks))
    no_attempt = is_among(words, (*_NO_ATTEMPT, "") if by_transaction else _NO_ATTEMPT)[codes]
    rows.skip["were study trials or had no outcome"] = no_attempt
    if by_transaction and attempt is not None and not np.isnan(number := _numbers(attempt)).all():
        rows.skip["were not the first attempt at a step"] = number != 1
    elif by_transaction and view is not None and step is not None:
        visit = [rows.columns.get("user_id", view), rows.columns.get("question_id", step), step, view]
        attempts = pd.DataFrame({i: column.ids()[0] for i, column in enumerate(visit)} | {"no": no_attempt})
        rows.skip["were not the first attempt at a step"] = attempts.duplicated().to_numpy()
    return rows


def _numbers(column: Column) -> np.ndarray:
    return required_numbers(column, ColumnSchema())[0]


def _concept_positions(table: Table, given: str | None) -> list[int]:
    """The columns of one model of knowledge components. A step with several has a column for each."""
    models: dict[str, list[int]] = {}
    for i, name in enumerate(table.names):
        if found := _CONCEPT_MODEL.fullmatch(name):
            models.setdefault(key(found[1] or found[2]), []).append(i)
    if given is not None:
        return models.get(key(given).removeprefix("kc"), []) if key(given).startswith("kc") else []
    candidates = [columns for model, columns in models.items() if model not in _AUTOMATIC_MODELS]
    if "default" in models or not candidates:
        return models.get("default", [])
    only_one(table.names, [columns[0] for columns in candidates], "concept_id")
    return candidates[0]


def _joined(parts: list[Column], separator: str, name: str) -> Column:
    """The parts' texts with `separator` between. A spreadsheet may have put quotes round some of them."""
    texts = []
    for part in parts:
        codes, distinct = part.distinct()
        texts.append(
            pc.replace_substring_regex(distinct, r'^"(.*,.*)"$', r"\1").cast(pa.large_string()).take(codes)
        )
    return parts[0].holding(
        pc.binary_join_element_wise(*texts, pa.scalar(separator, pa.large_string())), name
    )


# KDD Cup 2010 is a student-step export, with the first attempt marked 1 or 0.
_KDD_CUP_NAMES = ("Anon Student Id", "Problem Name", "Step Name", "Correct First Attempt")
KDD_CUP = Reader(lambda table: table.has(*_KDD_CUP_NAMES), read, NAMES)
