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
SCALE, OFFSET = 12.0, 2.5
# A student can only forget so much: the logit nears a floor about this far below the question's easiness.
FLOOR, LEAST_ROOM = 2.5, 0.01


def ages_of(sizes: Sizes) -> int:
    """How many of the last features are ages."""
    return len(AGES) * (AGES[0] in columns_of(sizes))


def faded(outputs: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """What to add to each row's easiness, from the head's outputs and the [rows, ages]."""
    logits, raw = outputs[:, 0], np.multiply(outputs.T, SCALE, order="C")
    raw -= OFFSET
    raw[0] = logits + FLOOR
    positive = np.log(np.exp(np.minimum(raw, 80, out=raw), out=raw) + 1)
    room, slopes = positive[0] + LEAST_ROOM, positive[1:]
    passed = np.maximum(np.minimum(ages.T[:, None], ENDS[:, None]) - STARTS[:, None], 0)
    fall = (slopes * passed.reshape(slopes.shape)).sum(0) / STRETCH
    return logits - room * fall / (room + fall)
