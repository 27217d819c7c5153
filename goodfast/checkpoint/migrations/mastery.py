"""Migrations of mastery's tables."""

from collections.abc import Callable

import numpy as np

from goodfast.checkpoint.folder import Checkpoint

# The filter's pace as format 3 first had it: carry, spread, change and growth; and its rate of fading.
FIRST_PACE, FIRST_FADE = (0.85, 0.85, 0.1, 0.4), 0.1
# Format 2 faded a level's height above -5, and format 3 fades the level itself. This is a usual height.
USUAL_HEIGHT = 6.0
# Where students learn fast, a right answer raised a rating much more than a wrong one lowered it. The
# logarithms of the pace rise at these rates with that of the ratio, as fits to seven real logs do.
USUAL_LOG_RATIO, PACE_BY_LOG_RATIO = 0.6, np.array([0, 0, 1.5, 0.75])
ANSWERS_PER_WEIGHT = 5.0  # an answer carries about a fifth of a unit of Fisher information


def _from_ratings_to_a_filter(checkpoint: Checkpoint) -> None:
    """Keep the easiness, the starts, and the rates of learning and fading. Format 1 had no such tables."""
    weights = checkpoint.weights
    if "mastery.fade" not in weights:
        return
    vocabulary, concepts = checkpoint.description["vocabulary"], len(weights["mastery.typical"])
    code = {name: code for code, name in enumerate(vocabulary["concepts"], 1)}
    answers = np.zeros(len(code) + 1)
    for concept_set, weight in zip(vocabulary["usual_set"], weights["mastery.easiness_weight"], strict=False):
        for name in vocabulary["sets"][concept_set - 1] if concept_set else ():
            answers[code[name]] += ANSWERS_PER_WEIGHT * weight

    fade, fade_weight = weights.pop("mastery.fade")
    (_, if_right, if_wrong), evidence = (
        weights["mastery.learning"].T,
        weights["mastery.learning_weight"][:, 1],
    )
    faster = (if_right - if_wrong - USUAL_LOG_RATIO) @ evidence / (evidence.sum() + 1)
    pace = FIRST_PACE * np.exp(PACE_BY_LOG_RATIO * faster)
    tables = {
        "typical_weight": answers[:concepts],
        # How much more often than the others a concept's skill moves starts afresh.
        "learning": weights["mastery.learning"][:, :2] * [1, 0],
        "learning_weight": weights["mastery.learning_weight"][:, :2] * [1, 0],
        "log_pace": np.log([*pace, USUAL_HEIGHT * fade if fade_weight else FIRST_FADE]),
        "log_pace_weight": np.append(np.zeros(len(FIRST_PACE)), fade_weight * fade**2),
    }
    weights.update({f"mastery.{name}": table.astype(np.float32) for name, table in tables.items()})


STEPS: dict[int, list[Callable[[Checkpoint], None]]] = {2: [_from_ratings_to_a_filter]}
