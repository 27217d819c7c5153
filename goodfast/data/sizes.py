"""What a model is told about its log when it is built."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    """Rows for tables indexed by code. A table's first dimension is the code, so that it can grow."""

    questions: int
    concept_sets: int
    concepts: int
    window: int
    has_questions: bool = True
    has_timestamps: bool = False
    has_elapsed: bool = False
