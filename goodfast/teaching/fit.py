"""Fits a `MasteryModel` to a log: the questions' easiness, each concept's pace, and the rate of fading."""

from dataclasses import replace

import numpy as np
from scipy.special import logit

from goodfast.data.answers import Answers, ranges
from goodfast.data.log import Log
from goodfast.data.vocabulary import Vocabulary
from goodfast.teaching.mastery import FADE_RANGE, GAIN_RANGE, LIMIT, MasteryModel, rows_of
from goodfast.teaching.practice import Practice, concepts_of_sets
from goodfast.teaching.rasch import CONCEPT_PRIOR, QUESTION_PRIOR, STUDENT_PRIOR, chance_of, fit_effects

# A larger log is fitted on a sample of its students, which bounds the time and the memory.
MOST_ANSWERS = 1_000_000
# The parameters that all concepts share are first brought close on a sample of this size.
WARM_UP_ANSWERS, WARM_UP_ROUNDS, ROUNDS = 15_000, 3, 2
# Only this many of a student's answers on one concept are used to fit its pace.
LONGEST_TRACK = 40

# The next arrays follow the order: starting level, log gain when right, log gain when wrong, fade rate.
SHARED_PRIOR = np.array([2.0, 5.0, 5.0, 400.0])  # precisions of the shared values around their defaults
OWN_PRIOR = np.array([3.0, 4.0, 4.0])  # precisions of a concept's own values around the shared ones
NUDGE = np.array([0.02, 0.02, 0.02, 0.004], np.float32)  # for derivatives by finite differences
LARGEST_STEP = np.array([1.0, 0.7, 0.7, 0.1])


def fit_mastery(
    log: Log, vocabulary: Vocabulary, previous: MasteryModel | None = None, new: np.ndarray | None = None
) -> MasteryModel:
    """Fit mastery's parameters, or bring them up to date.

    Args:
        log: The answers. Unanswered rows are ignored.
        vocabulary: Holds every id in `log`. The result is indexed by its codes.
        previous: The model so far, whose estimates keep the weight of the answers behind them.
        new: For each row of `log`, whether `previous` has yet to learn from it. The rest are only history.
    """
    rows = _sample_of_students(log.student, MOST_ANSWERS)
    rows = rows[log.correct[rows] >= 0]
    new = np.ones(len(rows), bool) if new is None else new[rows]
    model = previous or MasteryModel()
    if not new.any():
        return model
    answers = Answers.of(log if len(rows) == len(log) else log.select(rows), vocabulary, False)
    model = _fit_easiness(answers if new.all() else answers[new], vocabulary, model)
    return _fit_learning(answers, new, model)


def mastery_from_predictions(vocabulary: Vocabulary, chance: np.ndarray) -> MasteryModel:
    """Mastery's parameters for a model whose log is gone, from a new student's chance on each question."""
    easiness = np.append(np.nan, logit(chance.clip(0.01, 0.99)))
    weight = np.append(0, np.ones(len(chance)))
    return _with_easiness(MasteryModel(), vocabulary, easiness, weight, float(easiness[1:].mean()))


def _sample_of_students(student: np.ndarray, most: int) -> np.ndarray:
    """At most `most` rows: every row if they fit, and otherwise the histories of randomly drawn students."""
    if len(student) <= most:
        return np.arange(len(student))
    starts = np.searchsorted(student, np.arange(student[-1] + 2, dtype=student.dtype))
    drawn = np.random.default_rng(0).permutation(len(starts) - 1)
    # The last student drawn is cut short to fit.
    taken = np.zeros(len(drawn), np.int64)
    taken[drawn] = np.diff(np.cumsum(np.diff(starts)[drawn]).clip(max=most), prepend=0)
    return ranges(starts[:-1], taken)


def _fit_easiness(answers: Answers, vocabulary: Vocabulary, model: MasteryModel) -> MasteryModel:
    """A known question moves from its earlier estimate, and a new one starts from its concepts'."""
    codes = np.arange(len(vocabulary.questions))
    easiness, weight = rows_of(model.easiness, codes), rows_of(model.easiness_weight, codes)
    overall = model.typical[0]
    if not weight.any():
        overall = logit((answers.correct.sum(dtype=np.int64) + 1) / (len(answers) + 2))
    sets = np.arange(len(vocabulary.members))
    set_of, concept = concepts_of_sets(vocabulary.members, sets)
    above_overall = rows_of(model.typical, concept) - model.typical[0]
    of_set = overall + np.bincount(set_of, above_overall, len(sets)) / np.bincount(
        set_of, None, len(sets)
    ).clip(1)

    is_new = np.isnan(easiness)[answers.question]
    base = np.where(is_new, of_set[answers.concept_set], easiness[answers.question])
    groups = [
        # Known questions fall in an extra last set, whose prior holds its effect at 0.
        (
            np.where(is_new, answers.concept_set, len(sets)),
            np.append(np.full(len(sets), CONCEPT_PRIOR), 1e12),
        ),
        (answers.student, np.full(answers.student[-1] + 1, STUDENT_PRIOR)),
        (answers.question, QUESTION_PRIOR + weight),
    ]
    (_, ability, _), log_odds = fit_effects(answers.correct, base, groups, rounds=3)
    chance = chance_of(log_odds)
    count = np.bincount(answers.question, None, len(codes))
    total = np.bincount(answers.question, log_odds - ability[answers.student], len(codes))
    easiness = np.where(count > 0, total / count.clip(1), easiness)
    weight = weight + np.bincount(answers.question, chance * (1 - chance), len(codes))
    easiness[0], weight[0] = np.nan, 0  # answers that name no question teach nothing about unknown ones
    return _with_easiness(model, vocabulary, easiness, weight, overall)


def _with_easiness(
    model: MasteryModel, vocabulary: Vocabulary, easiness: np.ndarray, weight: np.ndarray, overall: float
) -> MasteryModel:
    """The model with these questions' easiness, and each concept's typical easiness to match."""
    question, concept = concepts_of_sets(vocabulary.members, vocabulary.usual_set)
    weighted, size = np.nan_to_num(easiness) * weight, len(vocabulary.concepts)
    total, count = (np.bincount(concept, values[question], size) for values in (weighted, weight))
    typical = np.divide(total, count, out=np.full(size, overall, np.float64), where=count > 0)
    tables = {"easiness": easiness, "easiness_weight": weight, "typical": typical}
    return replace(model, **{name: table.astype(np.float32) for name, table in tables.items()})


def _fit_learning(answers: Answers, new: np.ndarray, model: MasteryModel) -> MasteryModel:
    """Maximise the likelihood of each new answer under the mastery just before it, by Gauss-Newton steps.

    Each concept's parameters move by a change that all concepts share, plus a change of its own.
    """
    codes = np.arange(len(model.typical))
    learning, weight = rows_of(model.learning, codes), rows_of(model.learning_weight, codes)
    shared, own = np.zeros(4), np.zeros((len(codes), 3))
    shared_precision = SHARED_PRIOR + np.append(weight.sum(0), model.fade[1])
    own_precision = OWN_PRIOR + weight

    def so_far() -> MasteryModel:
        fade = np.array([model.fade[0] + shared[3], model.fade[1]], np.float32)
        return replace(model, learning=(learning + shared[:3] + own).astype(np.float32), fade=fade)

    # The changes may not take a gain or the fade rate out of its range.
    lowest = np.array([-LIMIT, *np.log([GAIN_RANGE[0]] * 2), FADE_RANGE[0]])
    highest = np.array([LIMIT, *np.log([GAIN_RANGE[1]] * 2), FADE_RANGE[1]])
    default = np.append(learning[0], model.fade[0])

    rows = _sample_of_students(answers.student, WARM_UP_ANSWERS)
    warm_up = Practice.of(answers[rows], model, LONGEST_TRACK), new[rows]
    whole = Practice.of(answers, model, LONGEST_TRACK), new
    for practice, counted in [warm_up] * WARM_UP_ROUNDS + [whole] * ROUNDS:
        gradient, information = _derivatives(practice, counted[practice.row], so_far())
        curvature = information.sum(0) + np.diag(shared_precision)
        step = np.linalg.solve(curvature, gradient.sum(0) - shared_precision * shared)
        step = (
            np.clip(shared + step.clip(-LARGEST_STEP, LARGEST_STEP), lowest - default, highest - default)
            - shared
        )
        shared += step
        if practice is whole[0]:
            left = (gradient - information @ step)[:, :3] - own_precision * own
            curvature = information[:, :3, :3] + own_precision[:, None] * np.eye(3)
            own += np.linalg.solve(curvature, left[..., None])[..., 0].clip(
                -LARGEST_STEP[:3], LARGEST_STEP[:3]
            )
            base = learning + shared[:3]
            own = np.clip(base + own, lowest[:3], highest[:3]) - base

    gained, fitted = information.diagonal(axis1=1, axis2=2), so_far()
    fade = (fitted.fade + np.array([0, gained[:, 3].sum()])).astype(np.float32)
    return replace(fitted, learning_weight=(weight + gained[:, :3]).astype(np.float32), fade=fade)


def _derivatives(
    practice: Practice, counted: np.ndarray, model: MasteryModel
) -> tuple[np.ndarray, np.ndarray]:
    """For each concept, the log-likelihood's gradient [4] and Fisher information [4, 4]."""
    size = len(model.typical)
    # Row 0 of `tried` is the model as it stands, and each later row nudges one parameter.
    free = 3 if practice.gap_ms is None else 4
    tried = np.vstack([np.zeros(4, np.float32), np.diag(NUDGE)[:free]])
    start, right, wrong = model.learning[practice.concept].T[:, None] + tried.T[:3, :, None]
    # The start is not held to HIGHEST_START here, or the gains would be bent to make up for that.
    start = (start + model.typical[practice.concept]).clip(0.5 - LIMIT, LIMIT - 0.5)
    levels, _ = practice.follow_with(start, np.exp(right), np.exp(wrong), model.fade[0] + tried[:, 3:])

    slope = (levels[1:] - levels[0]) / NUDGE[:free, None] * counted
    chance = chance_of(levels[0] + practice.offset.astype(np.float32))
    residual, variance = practice.correct - chance, chance * (1 - chance)
    concept = practice.concept.astype(np.intp)[practice.track]
    gradient, information = np.zeros((size, 4)), np.zeros((size, 4, 4))
    for i in range(free):
        gradient[:, i] = np.bincount(concept, slope[i] * residual, size)
        for j in range(i + 1):
            information[:, i, j] = information[:, j, i] = np.bincount(
                concept, slope[i] * slope[j] * variance, size
            )
    return gradient, information
