"""The layout of DKT and DKVMN: a length, concepts and answers. Students are numbered from 0."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from goodfast.io.formats.lines import are_answers, first_blocks, read_blocks, unroll
from goodfast.io.options import ReadOptions
from goodfast.io.rows import Rows


def recognises(lines: list[str]) -> bool:
    return any(
        length == [str(len(answers))] and are_answers(answers)
        for length, _, answers in first_blocks(lines, 3)[:1]
    )


def read(path: Path, options: ReadOptions) -> Rows:
    lengths, lists = read_blocks(path, options.encoding, ("concept_id", "correct"))
    return Rows(unroll(lengths.holding(pa.array(np.arange(len(lengths)))), lists, lengths), options)
