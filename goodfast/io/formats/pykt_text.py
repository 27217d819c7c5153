"""pyKT's data.txt: `student,length`, then questions, concepts, answers, timestamps and answer times."""

from pathlib import Path

from goodfast.io.formats.lines import are_answers, first_blocks, heading_cell, read_blocks, unroll
from goodfast.io.options import ReadOptions
from goodfast.io.rows import Rows

ROLES = ("question_id", "concept_id", "correct", "timestamp", "elapsed_ms")


def recognises(lines: list[str]) -> bool:
    # The 4-line layout can start the same way by chance, so every block in sight has to fit.
    blocks = first_blocks(lines, 6)
    return bool(blocks) and all(
        heading[1:] == [str(len(answers))]
        and are_answers(answers)
        and all(line == ["NA"] or len(line) == len(answers) for line in times)
        for heading, _, _, answers, *times in blocks
    )


def read(path: Path, options: ReadOptions) -> Rows:
    heading, lists = read_blocks(path, options.encoding, ROLES)
    return Rows(unroll(heading_cell(heading, 0), lists, heading_cell(heading, -1)), options)
