"""Simulated logs, for the demo, the tests, the benchmarks and the default model's pretraining."""

import numpy as np
import pandas as pd

from goodfast.data.laws import Laws
from goodfast.data.school import School, Turn
from goodfast.errors import require_choice

TOPICS = ("fractions", "decimals", "ratios", "percentages", "equations", "geometry", "graphs", "probability")
START_MS = 1_700_000_000_000


def simulate(
    students: int = 300,
    answers: int = 40,
    questions: int = 120,
    concepts: int = 8,
    seed: int = 0,
    laws: str | Laws = "typical",
) -> pd.DataFrame:
    """The log of a simulated school, whose students differ in ability, practise concepts and learn them.

    Args:
        students: how many students there are.
        answers: each student gives between half and one and a half times this many answers.
        questions: the size of the question bank.
        concepts: how many concepts the questions cover.
        seed: decides all that is random.
        laws: "typical", or "random" for a school that draws its own laws from the seed. Those may bring
            retries, fixed tests, spaced review, several concepts to a question, missing columns, or
            partial credit.

    Returns:
        A row for each answer, grouped by student and in order: user_id, question_id, concept_id, correct,
        timestamp (in milliseconds, when the answer was given) and elapsed_ms.
    """
    rng = np.random.default_rng(seed)
    if not isinstance(laws, Laws):
        require_choice("laws", laws, ("typical", "random"))
        laws = Laws.draw(rng) if laws == "random" else Laws()
    return simulate_school(students, answers, questions, concepts, laws, rng)[0]


def simulate_school(
    students: int, answers: int, questions: int, concepts: int, laws: Laws, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.Series]:
    """What `simulate` gives, and the number of each question's template by its id."""
    concepts = min(concepts, questions)
    lengths = rng.integers(-(-answers // 2), answers + answers // 2 + 1, students)
    school = School(laws, students, questions, concepts, rng)
    question, correct, submitted, elapsed, credit = _play(school, lengths)

    topics = [TOPICS[c] if c < len(TOPICS) else f"topic {c + 1}" for c in range(concepts)]
    cells = [";".join(topics[c] for c in dict.fromkeys(row)) for row in school.bank.concepts.tolist()]
    ids = pd.Index([f"q{number + 1}" for number in school.bank.number.tolist()])
    table = {
        "user_id": pd.Index([f"s{s + 1}" for s in range(students)]).repeat(lengths),
        "question_id": ids[question],
        "concept_id": pd.Index(cells)[question],
        "correct": correct,
        "timestamp": START_MS + (1000 * submitted).astype(np.int64),
        "elapsed_ms": (1000 * elapsed).astype(np.int64),
    }
    if laws.credit_slope:
        table["credit"] = credit
    log = pd.DataFrame({name: column for name, column in table.items() if name not in laws.missing_columns})
    return log, pd.Series(school.bank.template, ids)


def _play(school: School, lengths: np.ndarray) -> Turn:
    """Every answer, grouped by student, where student s gives lengths[s] of them."""
    longest_first = np.argsort(-lengths, kind="stable")
    first_row = (lengths.cumsum() - lengths)[longest_first]
    kinds = np.int32, np.int64, np.float64, np.float32, np.float32
    columns = Turn(*(np.empty(lengths.sum(), kind) for kind in kinds))
    still_active = len(lengths) - np.bincount(lengths).cumsum()[:-1]
    for turn, active in enumerate(still_active):
        for column, values in zip(columns, school.take_turn(active), strict=True):
            column[first_row[:active] + turn] = values
    return columns
