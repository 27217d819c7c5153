"""Chooses how many DDIM steps a model with GOOD takes, when `sampling_steps` is "auto"."""

from itertools import pairwise

import numpy as np
import torch

from goodfast.inference.intervals import auc_gain
from goodfast.inference.predict import predict
from goodfast.models.model import Model
from goodfast.training import distributed
from goodfast.training.loop import Validation

PAPER_STEPS = 50
STEP_CHOICES = (1, 5, 20, PAPER_STEPS)
SMALLEST_USEFUL_GAIN = 0.0005  # in AUC; every prediction pays for each further step


def choose_sampling_steps(model: Model, validation: Validation) -> int:
    """One step, unless the validation students show that more are better.

    Each choice is compared with the one before it on the same answers. It is taken only if the whole 95%
    interval of its gain in AUC lies above `SMALLEST_USEFUL_GAIN`, and the first that fails ends the search.
    """
    correct = validation.correct.cpu().numpy()

    def probabilities(steps: int) -> np.ndarray:
        predicted = predict(model.with_run(sampling_steps=steps).probability, validation.data)
        return predicted[validation.rows].cpu().numpy()

    def clearly_better(new: np.ndarray, old: np.ndarray) -> bool:
        least_gain = torch.tensor(auc_gain(new, old, correct, validation.student).low, device=model.device)
        # Processes may round differently, and must all make the same choice.
        return bool(distributed.mean_over_processes(least_gain) > SMALLEST_USEFUL_GAIN)

    old = probabilities(STEP_CHOICES[0])
    for fewer, more in pairwise(STEP_CHOICES):
        new = probabilities(more)
        if not clearly_better(new, old):
            return fewer
        old = new
    return STEP_CHOICES[-1]
