"""The interface of a model's running features."""

import numpy as np
from torch import nn

from goodfast.data.answers import Answers, Carry
from goodfast.data.sizes import Sizes


class Features(nn.Module):
    """Running features of a student's whole history, made before it is cut into windows. Here, none."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()

    def of(self, answers: Answers, carry: Carry | None = None) -> np.ndarray:
        """float16 or float32 [rows, features], from earlier answered rows only.

        With a `carry`, the rows are one student's, and follow those of earlier calls with it.
        """
        return np.empty((len(answers), 0), np.float16)

    def learn(self, answers: Answers, new: np.ndarray) -> np.ndarray:
        """Add the `new` training answers to any statistics kept, and give the features to train on."""
        return self.over(answers)

    def over(self, answers: Answers) -> np.ndarray:
        """`of`, for a log of any size."""
        return answers.gather(lambda rows: self.of(answers[rows]))
