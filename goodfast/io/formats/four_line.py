"""AKT's layout: `index,student`, then questions, concepts and answers."""

from pathlib import Path

from goodfast.io.formats.lines import are_answers, first_blocks, heading_cell, read_blocks, unroll
from goodfast.io.options import ReadOptions
from goodfast.io.rows import Rows


def recognises(lines: list[str]) -> bool:
    return any(
        len(heading) <= 2 and heading[0].isdigit() and len(questions) == len(answers) and are_answers(answers)
        for heading, questions, _, answers in first_blocks(lines, 4)[:1]
    )


def read(path: Path, options: ReadOptions) -> Rows:
    heading, lists = read_blocks(path, options.encoding, ("question_id", "concept_id", "correct"))
    return Rows(unroll(heading_cell(heading, -1), lists), options)
