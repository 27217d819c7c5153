"""What a question's neighbours say of its easiness, which matters while it has few answers of its own."""

import re
from collections.abc import Sequence

import numpy as np

ID_DECAYS = (0.6, 0.9, 0.98)  # how a neighbour's say falls with each place between the two ids
# Of a question's easiness round its neighbours', on the logit scale. It bounds the say of any one question.
VARIANCE_AMONG_NEIGHBOURS = 0.3
POOLED_PRIOR, SLOPE_PRIOR = 2.0, 10.0  # precisions
DIGITS = re.compile("[0-9]+")


def places_of(names: Sequence[str]) -> np.ndarray:
    """Each question code's place when the ids are sorted, with q9 before q10. Code 0 has NaN."""
    keys = [DIGITS.sub(lambda digits: digits[0].zfill(20), name) for name in names]
    places = np.full(len(names) + 1, np.nan)
    places[1:][sorted(range(len(keys)), key=keys.__getitem__)] = np.arange(len(keys))
    return places


def shift_from_neighbours(
    gain: np.ndarray, weight: np.ndarray, place: np.ndarray, groups: np.ndarray, company: np.ndarray
) -> np.ndarray:
    """How much easier than its set of concepts each question should be, going by the other questions.

    Each kind of neighbour counts for as much as it has been found to tell. So ids that are dealt out at
    random, or a column that groups unlike questions, count for next to nothing.

    Args:
        gain: how much easier than its set each question's own answers show it to be.
        weight: the precision of that, which is 0 for a question with no answers.
        place: each one's place in the order of the ids, or NaN.
        groups: [groupings, questions]: a number for the group that each is in, or NaN.
        company: how much easier than their sets the questions are that are practised with each.
    """
    say = weight / (1 + VARIANCE_AMONG_NEIGHBOURS * weight)
    own = np.stack([gain * say, say])
    pooled = [*_along_ids(own, place), *(_within_groups(own, grouping) for grouping in groups)]
    hints = np.stack([company, *(total / (precision + POOLED_PRIOR) for total, precision in pooled)])
    return np.einsum("h,hq->q", _slopes(hints, gain, say), hints)


def _along_ids(values: np.ndarray, place: np.ndarray) -> np.ndarray:
    """[decays, values, questions]: the sums over the other questions, each weighted by its nearness."""
    placed = np.flatnonzero(place == place)
    order, sums = placed[place[placed].argsort()], np.zeros((len(ID_DECAYS), *values.shape))
    for decay, of_decay in zip(ID_DECAYS, sums, strict=True):
        reach = round(4 / (1 - decay))
        distance = np.abs(np.arange(-reach, reach + 1))
        for row, total in zip(values[:, order], of_decay, strict=True):
            if len(order):
                total[order] = np.convolve(row, decay**distance * (distance > 0))[reach:-reach]
    return sums


def _within_groups(values: np.ndarray, grouping: np.ndarray) -> np.ndarray:
    """[values, questions]: the sums over the other questions of each one's group."""
    group = np.unique(grouping, return_inverse=True)[1]
    return (np.stack([np.bincount(group, row) for row in values])[:, group] - values) * (grouping == grouping)


def _slopes(hints: np.ndarray, gain: np.ndarray, say: np.ndarray) -> np.ndarray:
    """A ridge regression of the gains on the hints. A hint whose slope is negative is left out."""
    weighted, hints, gain = (values[..., say > 0] for values in (hints * say, hints, gain))
    gram, target = weighted @ hints.T + SLOPE_PRIOR * np.eye(len(hints)), weighted @ gain
    kept = np.ones(len(hints), bool)
    while True:
        slopes = np.zeros(len(hints))
        slopes[kept] = np.linalg.solve(gram[np.ix_(kept, kept)], target[kept])
        if not slopes.min() < 0:
            return slopes
        kept[slopes.argmin()] = False
