"""A simulated school, for the demo, the tests and the benchmarks."""

import numpy as np
import pandas as pd

TOPICS = ("fractions", "decimals", "ratios", "percentages", "equations", "geometry", "graphs", "probability")
START_MS = 1_700_000_000_000


def simulate(
    students: int = 300, answers: int = 40, questions: int = 120, concepts: int = 8, seed: int = 0
) -> pd.DataFrame:
    """A canonical table in which students differ in ability, practise a concept for a while and learn it.

    Each student gives between half and one and a half times `answers` answers.
    """
    rng = np.random.default_rng(seed)
    concepts = min(concepts, questions)
    length = rng.integers(-(-answers // 2), answers + answers // 2 + 1, students)
    student = np.repeat(np.arange(students), length)
    rows = len(student)

    switches = rng.random(rows) < 0.25
    concept = rng.integers(concepts, size=rows + 1)[np.cumsum(switches)]
    question = concept + concepts * rng.integers((questions - 1 - concept) // concepts + 1)
    practice = pd.Series(student).groupby([student, concept]).cumcount().to_numpy()
    pair = pd.factorize(student * concepts + concept)[0]
    talent = rng.normal(0, 1.0, students)[student] + rng.normal(0, 0.8, pair.max() + 1)[pair]
    logit = talent + 1.5 * (1 - np.exp(-practice / 6)) - rng.normal(0, 1.0, questions)[question]
    correct = rng.random(rows) < 0.08 + 0.88 / (1 + np.exp(-logit))

    elapsed = rng.lognormal(10, 0.5, rows).astype(np.int64) + 1000
    breaks = (rng.random(rows) < 0.05) * rng.integers(3_600_000, 86_400_000, rows)
    clock = pd.Series(elapsed + breaks).groupby(student).cumsum().to_numpy()
    topics = [TOPICS[c] if c < len(TOPICS) else f"topic {c + 1}" for c in range(concepts)]
    return pd.DataFrame(
        {
            "user_id": pd.Index([f"s{s + 1}" for s in range(students)])[student],
            "question_id": pd.Index([f"q{q + 1}" for q in range(questions)])[question],
            "concept_id": pd.Index(topics)[concept],
            "correct": correct.astype(np.int64),
            "timestamp": START_MS + clock,
            "elapsed_ms": elapsed,
        }
    )
