"""How each goal of practice ranks the questions, and says why. Scores are in arbitrary points."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from goodfast.features.rasch import chance_of, log_odds_of
from goodfast.teaching.ability import information
from goodfast.teaching.mastery import MASTERED, per_cent
from goodfast.teaching.outlook import Outlook
from goodfast.teaching.review import chance_forgotten

# Priorities when learning: a concept that is started but not mastered comes before a new one.
STARTED, NEW, FINISHED = 1.0, 0.85, -0.5
# Among started concepts the weaker come first, by this much for each unit of mastery still to gain.
WEAKNESS = 1.0
# The current concept is preferred until it has had RUN answers in a row. Then it rests for REST answers.
RUN, STAYING, REST, RESTING = 4, 0.6, 20, -0.8
# A chance of success within SUITABLE of the target costs almost nothing. Beyond that, it costs by distance.
SUITABLE, UNSUITABLE = 0.1, 4.0
# A question that the student has answered is worth less, and much less if they got it right.
SEEN, SOLVED = 0.25, 0.45
# Each further question on one concept costs SAME_CONCEPT more, and near ties are shuffled by up to SHUFFLE.
SAME_CONCEPT, SHUFFLE = 0.3, 0.08
# The same for a placement test, where points are the logarithm of a question's information.
SAME_CONCEPT_IN_TEST, SHUFFLE_IN_TEST = 0.12, 0.04
# The network predicts at least this many candidates, which mastery alone picks from a larger catalogue.
SHORTLIST = 256
LAST = 1e6  # puts a question after all that do not have this cost


@dataclass(frozen=True)
class Request:
    """What is asked of a goal. Questions are codes."""

    outlook: Outlook
    questions: np.ndarray  # those that are allowed
    concepts: np.ndarray  # for each concept, whether a question may be chosen for its sake
    count: int
    target: float
    predict: Callable[[np.ndarray], np.ndarray]  # the network's chances
    random: np.random.Generator


# The chosen questions in order, their chances of success, and the reasons.
Choice = tuple[np.ndarray, np.ndarray, list[str]]


def learn(request: Request) -> Choice:
    """Concepts that are started but not mastered come first, with questions near the target chance."""
    outlook, questions, target = request.outlook, request.questions, request.target
    run, since = outlook.by_concept("run"), outlook.profile.answers - outlook.by_concept("last_answer")
    unfinished = outlook.attempted & ~outlook.mastered
    staying = unfinished & (since == 0) & (run < RUN)
    rest = np.where(run >= RUN, RESTING * (1 - since / REST).clip(0), 0)
    priority = np.where(outlook.mastered, FINISHED, STARTED + np.where(staying, STAYING, rest))
    priority = np.where(outlook.attempted, priority + WEAKNESS * (MASTERED - outlook.mastery), NEW)
    focus = outlook.focus(np.where(request.concepts, priority, -np.inf))
    merit = priority[focus] - SEEN * outlook.seen - SOLVED * outlook.solved - LAST * outlook.recency
    merit += SHUFFLE * request.random.random(len(focus))

    def best_first(questions: np.ndarray, chance: np.ndarray, same_concept: float) -> np.ndarray:
        # Where all that is left of a started concept is too hard, its easiest question will have to do.
        concept, easiest = focus[questions], np.zeros(len(priority))
        left = ~outlook.solved[questions] & (outlook.recency[questions] == 0)
        np.maximum.at(easiest, concept[left], chance[left])
        lowest = np.where(unfinished & (easiest > 0), np.minimum(easiest, target), target)[concept]
        distance = np.maximum(lowest - chance, chance - target).clip(0)
        score = merit[questions] - 0.2 * distance - UNSUITABLE * (distance - SUITABLE).clip(0)
        return np.argsort(same_concept * _rank_in_group(score, concept) - score)

    def with_the_weakest(questions: np.ndarray, order: np.ndarray, count: int) -> np.ndarray:
        """The first of `order`. A list of several always has a question on the weakest concept."""
        best = order[:count].copy()
        if count < 2 or len(order) <= count:
            return best
        recency = outlook.recency[questions]
        fresh = order if recency[best].any() else order[recency[order] == 0]
        mastery = np.where(unfinished & request.concepts, outlook.mastery, np.inf)
        mastery = mastery[outlook.focus(-mastery)[questions[fresh]]]
        if (weakest := fresh[mastery.argmin()]) not in best:
            best[-1] = weakest
        return best

    if len(questions) > (shortlist := max(SHORTLIST, 4 * request.count)):
        catalogue = outlook.catalogue
        offset = np.nan_to_num(catalogue.easiness - catalogue.concept_parameters[focus, 0])
        # The network will judge the student better than this guess, so it gets a spread of difficulties.
        spread = request.random.uniform(-1, 1, len(questions))
        guess = chance_of((log_odds_of(outlook.mastery)[focus] + offset)[questions] + spread)
        order = best_first(questions, guess, SAME_CONCEPT / 8)
        questions = questions[with_the_weakest(questions, order, shortlist)]
    chance = request.predict(questions)
    best = with_the_weakest(questions, best_first(questions, chance, SAME_CONCEPT), request.count)

    def reason(concept: int, chance: float) -> str:
        side = "easier" if chance > target else "harder"
        aside = f"; {side} than the target" if abs(chance - target) > SUITABLE else ""
        mastery = f"({per_cent(outlook.mastery[concept])}%){aside}"
        if not outlook.attempted[concept]:
            return ("a new concept" if concept else "a question with no concept") + aside
        if outlook.mastered[concept]:
            return f"keeps up a mastered concept {mastery}"
        if staying[concept]:
            return f"continues the current concept {mastery}"
        return f"started, not yet mastered {mastery}"

    return questions[best], chance[best], list(map(reason, focus[questions[best]], chance[best]))


def review(request: Request) -> Choice:
    """The questions that are likeliest to be forgotten, and then new ones on the concepts that have faded."""
    outlook, cards = request.outlook, request.outlook.cards
    forgotten = outlook.by_question(chance_forgotten(outlook.profile, cards, outlook.now_ms))
    faded = np.where(outlook.attempted & request.concepts, outlook.standings.peak - outlook.mastery, -np.inf)
    focus = outlook.focus(faded)
    questions = request.questions[(outlook.seen | (faded[focus] > -np.inf))[request.questions]]
    unseen = faded[focus[questions]] + 1e-3 * request.random.random(len(questions)) - 1
    score = np.where(outlook.seen[questions], forgotten[questions], unseen)
    chosen = questions[np.argsort(LAST * outlook.recency[questions] - score, kind="stable")[: request.count]]

    missed = outlook.by_question(cards.last_credit < 1)
    away_ms = outlook.by_question(outlook.now_ms - cards.last_seen)
    since = outlook.by_question(outlook.profile.answers - cards.last_answer)

    def reason(question: int) -> str:
        if not outlook.seen[question]:
            return f"a new question on a concept met before ({per_cent(outlook.mastery[focus[question]])}%)"
        away = _duration(away_ms[question]) if away_ms[question] > 0 else _counted(since[question], "answer")
        mark = "missed" if missed[question] else "right"
        return f"{mark} {away} ago; {forgotten[question]:.0%} likely to be forgotten"

    return chosen, request.predict(chosen), list(map(reason, chosen))


def assess(request: Request) -> Choice:
    """The unseen questions that tell most about the student's ability, which spreads them over concepts."""
    outlook, questions = request.outlook, request.questions
    score = np.log(information(outlook.catalogue, outlook.profile, questions) + 1e-12)
    score += SHUFFLE_IN_TEST * request.random.random(len(questions))
    score -= LAST * (outlook.seen + outlook.recency)[questions]
    sets = outlook.catalogue.vocabulary.usual_set[questions]
    score -= SAME_CONCEPT_IN_TEST * _rank_in_group(score, sets)
    chosen = questions[np.argsort(-score)[: request.count]]
    tested = outlook.attempted[outlook.focus(-outlook.standings.answers)[chosen]]
    reasons = np.where(tested, "tells most about their level", "tells most, on a concept not yet tested")
    return chosen, request.predict(chosen), reasons.tolist()


def _rank_in_group(score: np.ndarray, group: np.ndarray) -> np.ndarray:
    """For each score, how many in its group are higher."""
    order = np.argsort(-score)
    order = order[np.argsort(group[order], kind="stable")]
    size = np.bincount(group)
    rank = np.empty(len(score), int)
    rank[order] = np.arange(len(score)) - (np.cumsum(size) - size)[group[order]]
    return rank


def _counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if round(count) == 1 else 's'}"


def _duration(milliseconds: float) -> str:
    for unit, length in (("day", 86_400_000), ("hour", 3_600_000), ("minute", 60_000)):
        if milliseconds >= length:
            return _counted(milliseconds / length, unit)
    return _counted(milliseconds / 1000, "second")
