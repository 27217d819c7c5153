"""Fits a `MasteryModel` to a log: the questions' easiness, where each concept starts, and the pace."""

from dataclasses import replace

import numpy as np

from goodfast.data.answers import Answers, ranges
from goodfast.data.log import Log
from goodfast.data.vocabulary import Vocabulary
from goodfast.features.rasch import (
    CONCEPT_PRIOR,
    QUESTION_PRIOR,
    STUDENT_PRIOR,
    chance_of,
    fit_effects,
    log_odds_of,
    observed_prior,
)
from goodfast.teaching.mastery import LEAST_PACE, MOST_PACE, MasteryModel, Pace, lookup, lost_log_odds
from goodfast.teaching.tracks import Tracks, answer_weights, concepts_of_sets, credit_of, typical_of_sets

# A larger log is fitted on a sample of its students, which bounds the time and the memory. Running the
# filter costs more, so each concept's own learning and the shared pace are fitted on smaller ones.
MOST_ANSWERS, ANSWERS_FOR_LEARNING, ANSWERS_FOR_PACE = 1_000_000, 150_000, 20_000
# Only so many of a student's answers on one concept are used for those.
LONGEST_TRACK = 30
MOST_ROUNDS, SETTLED = 4, 1.0  # the rounds end once a step is worth less than this much log-likelihood

# Precisions round the defaults: of the logarithms of the pace, of where students start on all concepts, and
# of each concept's own `learning`.
PACE_PRIOR = np.array(Pace(carry=4, spread=4, change=1, growth=1, fade=0.5))
START_PRIOR, LEARNING_PRIOR = 4.0, np.array([10.0, 3.0])
NUDGE, LARGEST_STEP = 0.02, 1.0  # for derivatives by finite differences, and for Gauss-Newton steps
RASCH_FITS = 3
HELD_AT_ZERO = 1e12  # a precision that leaves an effect out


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
    model = previous or MasteryModel()
    answers = Answers.of(log if len(rows) == len(log) else log.select(rows), vocabulary, False)
    counted = (answer_weights(answers) == 1) & ~log.repeat[rows] & (True if new is None else new[rows])
    # A table's row that rests on one student would give away their marks.
    teaches_question = _is_shared(answers.student, answers.question, counted)
    counted = teaches_question | _is_shared(answers.student, answers.concept_set, counted)
    if not counted.any():
        codes = np.arange(len(vocabulary.questions))
        return _with(
            model, **{name: lookup(getattr(model, name), codes) for name in ("easiness", "easiness_weight")}
        )
    easiness = lookup(model.easiness, answers.question)
    model, easiness[counted] = _fit_easiness(answers[counted], teaches_question[counted], model)

    for most, fit in ((ANSWERS_FOR_PACE, _fit_pace), (ANSWERS_FOR_LEARNING, _fit_learning)):
        few = _sample_of_students(answers.student, most)
        tracks = Tracks.of(answers[few], model, LONGEST_TRACK, easiness[few])
        model = fit(tracks, counted[few][tracks.row], model)
    return model


def mastery_from_predictions(vocabulary: Vocabulary, chance: np.ndarray) -> MasteryModel:
    """Mastery's parameters for a model whose log is gone, from a new student's chance on each question."""
    easiness = np.append(np.nan, log_odds_of(chance.clip(0.01, 0.99)))
    model = _with(MasteryModel(), easiness=easiness, easiness_weight=np.isfinite(easiness))
    return _with_typical(model, vocabulary, vocabulary.usual_set[1:], easiness[1:], easiness[1:].mean())


def _with(model: MasteryModel, **tables: np.ndarray) -> MasteryModel:
    return replace(model, **{name: table.astype(np.float32) for name, table in tables.items()})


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


def _is_shared(student: np.ndarray, codes: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Which rows are counted, and have a code other than 0 that another student's counted row has too."""
    someone = np.zeros(codes.max(initial=0) + 1, student.dtype)
    someone[codes[counted]] = student[counted]
    shared = np.zeros(len(someone), bool)
    shared[codes[counted & (someone[codes] != student)]] = True
    return counted & shared[codes] & (codes > 0)


def _fit_easiness(
    answers: Answers, teaches_question: np.ndarray, model: MasteryModel
) -> tuple[MasteryModel, np.ndarray]:
    """A known question moves from its earlier estimate, and a new one starts from its concepts'.

    Returns:
        The model, and for each answer its question's easiness as the other answers show it.
    """
    vocabulary, credit = answers.vocabulary, credit_of(answers.correct, answers.credit)
    codes = np.arange(len(vocabulary.questions))
    easiness, weight = lookup(model.easiness, codes), lookup(model.easiness_weight, codes)
    overall = model.typical[0]
    if not model.typical_weight.any():
        overall = log_odds_of((credit.sum() + 1) / (len(credit) + 2))
    of_set = typical_of_sets(vocabulary.members, model) + overall - model.typical[0]

    is_new, question = np.isnan(easiness)[answers.question], answers.question * teaches_question
    base = np.where(is_new, of_set[answers.concept_set], easiness[answers.question])
    concept_set = answers.concept_set * (is_new & vocabulary.has_concepts)
    sets = concept_set, np.append(HELD_AT_ZERO, np.full(len(of_set) - 1, CONCEPT_PRIOR))

    # Each fit shows how much students and new questions differ, and so how far the next may trust answers.
    student_prior, prior, unknown = STUDENT_PRIOR, QUESTION_PRIOR, np.isnan(easiness) & (codes > 0)
    for _ in range(RASCH_FITS):
        students = answers.student, np.full(answers.student[-1] + 1, student_prior)
        questions = question, np.append(HELD_AT_ZERO, prior + weight[1:])
        (_, ability, effect), log_odds = fit_effects(credit, base, [sets, students, questions], rounds=3)
        chance = chance_of(log_odds)
        of_questions = np.bincount(question, chance * (1 - chance), len(codes))
        prior = observed_prior(effect[unknown], of_questions[unknown], prior)
        student_prior = observed_prior(
            ability, np.bincount(answers.student, chance * (1 - chance)), student_prior
        )

    of_answer = log_odds - ability[answers.student]
    count = np.bincount(question, None, len(codes))
    easiness = np.where(count > 0, np.bincount(question, of_answer, len(codes)) / count.clip(1), easiness)
    weight += of_questions
    easiness[0], weight[0] = np.nan, 0

    model = _with(model, easiness=easiness, easiness_weight=weight)
    own_pull = teaches_question * (credit - chance) / (prior + weight[question])
    model = _with_typical(model, vocabulary, answers.concept_set, of_answer, overall)
    return model, easiness[answers.question] - own_pull


def _with_typical(
    model: MasteryModel, vocabulary: Vocabulary, concept_set: np.ndarray, easiness: np.ndarray, overall: float
) -> MasteryModel:
    """The model with each concept's typical easiness moved by answers to questions of this easiness."""
    sets, codes = np.arange(len(vocabulary.members)), np.arange(len(vocabulary.concepts))
    of_set, concept = concepts_of_sets(vocabulary.members, sets)
    total, count = (
        np.bincount(concept, np.bincount(concept_set, values, len(sets))[of_set], len(codes))
        for values in (easiness, None)
    )
    earlier = lookup(model.typical_weight, codes)
    total, count = total + earlier * lookup(model.typical, codes), count + earlier
    return _with(model, typical=np.where(count > 0, total / count.clip(1), overall), typical_weight=count)


def _fit_pace(tracks: Tracks, counted: np.ndarray, model: MasteryModel) -> MasteryModel:
    """Maximise the likelihood of each counted answer under the mastery before it, by Gauss-Newton steps.

    The unknowns are the logarithms of the pace, and last a shift of where every concept starts.
    """
    _, usual_start, change = model.of_concepts(tracks.concept)
    unrecalled, credit = tracks.unrecalled()[0][counted], tracks.credit[counted]

    def log_odds(values: np.ndarray) -> np.ndarray:
        pace = Pace(*np.exp(values[:-1]).tolist())
        chances = tracks.chances(usual_start + values[-1], change, pace)[counted]
        return log_odds_of(chances) - lost_log_odds(unrecalled, pace)

    expected = np.append(model.log_pace if model.log_pace_weight.any() else np.log(Pace()), 0.0)
    precision = np.append(PACE_PRIOR + model.log_pace_weight, START_PRIOR + model.learning_weight[:, 0].sum())
    least, most = np.append(np.log(LEAST_PACE), -np.inf), np.append(np.log(MOST_PACE), np.inf)
    values = expected
    for _ in range(MOST_ROUNDS):
        now = log_odds(values)
        slopes = np.stack([log_odds(values + nudge) - now for nudge in NUDGE * np.eye(len(values))]) / NUDGE
        chance = chance_of(now)
        gradient = slopes @ (credit - chance) - precision * (values - expected)
        information = slopes * (chance * (1 - chance)) @ slopes.T
        step = np.linalg.solve(information + np.diag(precision), gradient)
        step = (values + step / max(1, np.abs(step).max() / LARGEST_STEP)).clip(least, most) - values
        values = values + step
        if gradient @ step / 2 < SETTLED:
            break
    weight = model.log_pace_weight + information.diagonal()[:-1]
    learning = model.learning + np.array([values[-1], 0])
    return _with(model, log_pace=values[:-1], log_pace_weight=weight, learning=learning)


def _fit_learning(tracks: Tracks, counted: np.ndarray, model: MasteryModel) -> MasteryModel:
    """One Gauss-Newton step for each concept's own start and rate of change."""
    _, start, change = model.of_concepts(tracks.concept)
    tried = (start, change), (start + NUDGE, change), (start, change * np.exp(NUDGE))
    now, *nudged = (log_odds_of(tracks.chances(*each, model.pace)) for each in tried)
    concept, size = tracks.concept[tracks.track], len(model.typical)
    slopes = (np.stack(nudged) - now) / NUDGE * _is_shared(tracks.student[tracks.track], concept, counted)
    chance = chance_of(now - lost_log_odds(tracks.unrecalled()[0], model.pace))
    residual, variance = tracks.credit - chance, chance * (1 - chance)
    gradient = np.array([np.bincount(concept, slope * residual, size) for slope in slopes]).T
    information = np.array([[np.bincount(concept, a * b * variance, size) for a in slopes] for b in slopes]).T

    learning, weight = (lookup(table, np.arange(size)) for table in (model.learning, model.learning_weight))
    curvature = information + (LEARNING_PRIOR + weight)[:, None] * np.eye(2)
    step = np.linalg.solve(curvature, gradient[..., None])[..., 0].clip(-LARGEST_STEP, LARGEST_STEP)
    return _with(model, learning=learning + step, learning_weight=weight + information.diagonal(0, 1, 2))
