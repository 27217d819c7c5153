"""How time away lowers a prediction.

The network does not read the length of the break before an answer. It gives a logit, and the slopes at which
that logit falls as each kind of memory ages. No slope is negative, so a longer absence cannot raise a
prediction, however far it lies from the training data.
"""

import numpy as np

from goodfast.data.sizes import Sizes
from goodfast.models.tally.columns import AGES, columns_of
from goodfast.models.tally.timing import LOG_SCALE

# Each slope holds for one stretch of log time. They start at 5 minutes, 80 minutes, 21 hours, 2 weeks and
# 7 months, and the last has no end. A stretch that training never meets gets no gradient at all, which
# matters because Adam would make a full step of the faintest one.
STRETCH = float(np.log(16) / LOG_SCALE)
STARTS = (np.log(300) / LOG_SCALE + STRETCH * np.arange(5)).astype(np.float32)
ENDS = np.append(STARTS[1:], np.float32(np.inf))
# The fall over a stretch is the softplus of the head's output × the scale, less the offset. So a new network
# forgets little, and a small log can soon show that its students forget more or less than simulated ones.
SCALE, OFFSET = 4.0, 2.5


def ages_of(sizes: Sizes) -> int:
    """How many of the last features are ages."""
    return len(AGES) * (AGES[0] in columns_of(sizes))


def fall(outputs: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """How far each logit falls, from the head's [rows, ages × stretches] outputs and the [rows, ages]."""
    slopes = np.log(np.exp(np.minimum(outputs.T * SCALE - OFFSET, 80), order="C") + 1)
    passed = np.maximum(np.minimum(ages.T[:, None], ENDS[:, None]) - STARTS[:, None], 0)
    return (slopes * passed.reshape(slopes.shape)).sum(0) / STRETCH
