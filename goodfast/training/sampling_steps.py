"""Chooses how many DDIM steps a model with GOOD takes, when `sampling_steps` is "auto"."""

from itertools import pairwise

from goodfast.models.model import Model
from goodfast.training.loop import Validation

PAPER_STEPS = 50
STEP_CHOICES = (1, 5, 20, PAPER_STEPS)
SMALLEST_USEFUL_GAIN = 0.0005  # in AUC; every prediction pays for each further step


def choose_sampling_steps(model: Model, validation: Validation) -> int:
    """One step, unless the validation students show that more are better.

    Each choice is compared with the one before it on the same answers. It is taken only if the whole 95%
    interval of its gain in AUC lies above `SMALLEST_USEFUL_GAIN`, and the first that fails ends the search.
    """
    old = validation.probabilities(model.with_run(sampling_steps=STEP_CHOICES[0]))
    for fewer, more in pairwise(STEP_CHOICES):
        new = validation.probabilities(model.with_run(sampling_steps=more))
        if not validation.least_gain(new, old) > SMALLEST_USEFUL_GAIN:
            return fewer
        old = new
    return STEP_CHOICES[-1]
