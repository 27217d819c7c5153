"""What a model is told of each row, as NumPy arrays. Importing this file does not import torch."""

import numpy as np

from goodfast.data.answers import Answers
from goodfast.features.times import times


def step_columns(answers: Answers, features: np.ndarray) -> dict[str, np.ndarray]:
    """Every field of `Steps` but `concepts`, for each row. Training, bulk and live batches all start here."""
    vocabulary = answers.vocabulary
    return {
        "question": answers.question * (answers.question < vocabulary.modelled[0]),
        "concept": vocabulary.for_model[1].take(answers.concept_set),
        "features": features,
        "correct": np.maximum(answers.correct, 0),
        "times": times(answers),
        "extra": np.empty((len(answers), 0), np.float32) if answers.extra is None else answers.extra,
    }
