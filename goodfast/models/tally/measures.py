"""An answer's credit and its duration, each set against what is usual for its question."""

from collections.abc import Sequence

import numpy as np

from goodfast.data.answers import Answers

MEASURES = ("credit", "duration")
USUAL_CREDIT, CREDIT_SPREAD, USUAL_SECONDS = 0.65, 0.25, 15.0
PRIOR_ANSWERS = 3  # a question's usual value starts from that of all questions, with the weight of these
LARGEST = 3.0


def measured(answers: Answers, names: Sequence[str]) -> np.ndarray:
    """float32 [names, rows], of about unit size, and NaN where a row has none."""
    values = np.full((len(names), len(answers)), np.nan, np.float32)
    for row, name in zip(values, names, strict=True):
        if name == "credit" and answers.credit is not None:
            row[:] = (answers.credit - USUAL_CREDIT) / CREDIT_SPREAD
        elif name == "duration" and answers.elapsed_ms is not None:
            seconds = np.maximum(answers.elapsed_ms, 0) / 1000
            row[:] = np.minimum(np.log((seconds + 0.5) / USUAL_SECONDS), LARGEST)
    return values


def summands(values: np.ndarray) -> np.ndarray:
    """[2 × measures, rows]: the values, and then whether each was given."""
    return np.concatenate([np.nan_to_num(values), values == values])


def usual_values(totals: np.ndarray) -> np.ndarray:
    """[measures, questions], from the sums of the `summands` of each question's answers."""
    total, count = np.split(totals, 2)
    mean = total.sum(1, keepdims=True) / (count.sum(1, keepdims=True) + PRIOR_ANSWERS)
    return (total + PRIOR_ANSWERS * mean) / (count + PRIOR_ANSWERS)
