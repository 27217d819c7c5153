"""How a student has lately done on questions like this one.

Those are questions with ids near its own, those in its groups, and those that were in the same state when
they were asked: new to the student, last got wrong, or last got right.
"""

import numpy as np

from goodfast.data.answers import Answers, opens_run

REACH = 32  # answers
# An answer counts half if its question stands this many places away in the order of the ids.
HALF_DISTANCES = np.array([4, 20], np.float32)[:, None, None]
PRIOR_VARIANCE = 0.4
ROWS_AT_ONCE = 1024  # their earlier answers stay in the cache
SURPRISE, VARIANCE, PLACE, STATE, GROUPS = range(5)


def near_answers(
    answers: Answers, chance: np.ndarray, place: np.ndarray, state: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """float32 [features, rows]: those of `OF_NEAR_ANSWERS`.

    Args:
        answers: the rows.
        chance: each question's usual chance of a right answer.
        place: each question's place in the order of the ids, or NaN.
        state: the student's last answer to each question as 1 or -1, or else 0.
        groups: [groupings, rows]: a number for the group that each question is in, or NaN.
    """
    own = np.array([answers.correct - chance, chance * (1 - chance), place, state, *groups], np.float32)
    stretches, start = _earlier_answers(answers, own)
    result = np.zeros((2, len(HALF_DISTANCES) + 2, len(answers)), np.float32)
    for first in range(0, len(answers), ROWS_AT_ONCE):
        rows = slice(first, first + ROWS_AT_ONCE)
        earlier = stretches[start[rows]].swapaxes(0, 1)
        distance = earlier[PLACE] - own[PLACE, rows, None]
        distance *= distance
        # The question's own answers have tallies of their own. An unknown distance, too, gives no weight.
        weight = np.empty((len(HALF_DISTANCES) + 1 + bool(len(groups)), *distance.shape), np.float32)
        np.fmax(np.minimum(distance, 1) / (distance * HALF_DISTANCES**-2 + 1), 0, out=weight[:2])
        weight[2] = earlier[STATE] == own[STATE, rows, None]
        if len(groups):
            weight[3] = (earlier[GROUPS:] == own[GROUPS:, rows, None]).mean(0, np.float32)
        np.einsum("vra,kra->vkr", earlier[:PLACE], weight, out=result[:, : len(weight), rows])
    result[SURPRISE] /= result[VARIANCE] + PRIOR_VARIANCE
    result[VARIANCE] = np.log(4 * result[VARIANCE] + 1)
    return result.reshape(-1, len(answers))


def _earlier_answers(answers: Answers, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A view [starts, values, REACH] of every stretch of answers, and the start of each row's last ones.

    Each student's answers follow `REACH` slots that are empty, or hold a live student's stored answers.
    """
    opens, answered = opens_run(answers.student), answers.answered
    slot = answers.answer_index + REACH * opens.cumsum()
    line = np.zeros((len(values), slot[-1] + 1), np.float32)
    line[:, slot[answered]] = values[:, answered]
    if (past := answers.past) is not None:
        for student, end in zip(answers.student[opens].tolist(), slot[opens].tolist(), strict=True):
            line[:, end - REACH : end] = past.before[student].get("near", 0)
        for student, row in answers.last_answers.items():
            end = slot.item(row) + 1
            past.after[student]["near"] = line[:, end - REACH : end].copy()
    between_values, between_slots = line.strides
    shape = line.shape[1] - REACH, len(values), REACH
    stretches = np.ndarray(shape, line.dtype, line, 0, (between_slots, between_values, between_slots))
    return stretches, slot - REACH - (0 if answers.siblings is None else answers.siblings)
