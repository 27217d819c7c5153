"""The Spanish set: `student item correct` on each line. Line i of a second file is item i's concept."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.io.files import open_text
from goodfast.io.formats.lines import text_lines
from goodfast.io.plan import Plan
from goodfast.io.rows import Rows

LABELS = "spanish_expert_labels.txt"


def recognises(lines: list[str]) -> bool:
    """Whether a file's first lines each hold a student, an item and a mark."""
    # Nothing but ones and zeros may be the marks of a test with three questions.
    is_matrix = set(" ".join(lines).split()) <= {"0", "1"}
    return bool(lines) and not is_matrix and all(re.fullmatch(r"\d+\s+\d+\s+[01]", line) for line in lines)


def read(path: Path, plan: Plan) -> Rows:
    """A row for each line, with concepts if the file of labels is beside `path`."""
    lines = text_lines(path, plan.encoding)
    cells = pc.utf8_split_whitespace(lines.values)
    if (wrong := pc.list_value_length(cells).to_numpy() != 3).any():
        lines.refuse(wrong, "which is not a student, an item and an answer.")
    roles = enumerate(("user_id", "question_id", "correct"))
    columns = {role: lines.holding(pc.list_element(cells, i), role) for i, role in roles}
    if not (labels_path := path.with_name(LABELS)).is_file():
        return Rows(columns, notes=[f"No concepts were read, as {LABELS} is not beside the log."])

    with open_text(labels_path, plan.encoding) as file:
        labels = pa.array(file.read().rstrip().splitlines(), pa.string())
    items = columns["question_id"]
    line_of_item = pc.index_in(items.values, pa.array(np.arange(len(labels))).cast(items.values.type))
    if line_of_item.null_count:
        items.refuse(line_of_item.is_null().to_numpy(zero_copy_only=False), f"which has no line in {LABELS}.")
    return Rows(columns | {"concept_id": lines.holding(labels.take(line_of_item), LABELS)})
