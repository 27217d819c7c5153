"""KDD Cup 2010, and DataShop's other student-step exports: a question is one step of one problem."""

import pyarrow as pa
import pyarrow.compute as pc

from goodfast.errors import DataError
from goodfast.io.options import ReadOptions, flag
from goodfast.io.rows import Rows, mapped_rows
from goodfast.io.tables import Table

COLUMNS = {
    "user_id": "Anon Student Id",
    "question_id": "Problem Name",
    "concept_id": "KC(Default)",
    "correct": "Correct First Attempt",
    "timestamp": "First Transaction Time",  # the step's start time is often empty
    "elapsed_ms": "Step Duration (sec)",
    "record_id": "Row",
}
NAMES = (*COLUMNS.values(), "Step Name", "KC(SubSkills)", "KC(KTracedSkills)", "KC(Rules)")


def recognises(table: Table) -> bool:
    return table.has(("Anon Student Id", "Problem Name", "Step Name", "Correct First Attempt"))


def read(table: Table, options: ReadOptions) -> Rows:
    given, columns = options.columns or {}, COLUMNS
    models = [name for name in table.names if name.replace(" ", "").startswith("KC(")]
    if models and "concept_id" not in given and not table.has(["KC(Default)"]):
        if len(models) > 1:
            choice = flag("columns", f"'concept_id={models[0]}'")
            raise DataError(f"{' and '.join(models)} could each hold the concept. Choose one with {choice}.")
        columns = COLUMNS | {"concept_id": models[0]}
    rows = mapped_rows(
        table, options, columns, {"step": "Step Name"}, concept_separator="~~", elapsed_unit="s"
    )
    step = rows.columns.pop("step")
    if "question_id" not in given:
        problem = rows.columns["question_id"]
        parts = [part.text().cast(pa.string()) for part in (problem, step)]
        joined = pc.binary_join_element_wise(*parts, "::")
        rows.columns["question_id"] = problem.holding(joined).without("::")
    return rows
