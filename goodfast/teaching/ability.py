"""A student's overall ability, and how much another question would tell about it.

The skill on each topic lies round the ability. So many answers on one topic settle that skill, but say less
about the ability than as many answers on different topics.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from goodfast.features.rasch import chance_of
from goodfast.teaching.belief import bell, interval, normalised
from goodfast.teaching.catalogue import Catalogue
from goodfast.teaching.profile import Profile

ABILITIES = np.linspace(-6, 6, 61)
# Standard deviations, in log-odds: of students' abilities, and of a student's skills round their own.
ABILITY_SPREAD, TOPIC_SPREAD = 1.2, 0.5
_PRIOR, _SKILLS = bell(0.0, ABILITY_SPREAD, ABILITIES), bell(ABILITIES, TOPIC_SPREAD, ABILITIES)


class Ability(NamedTuple):
    """A student's ability, in log-odds above an average student's. `low` and `high` bound a 90% interval."""

    estimate: float
    low: float
    high: float
    answers: int


def ability(catalogue: Catalogue, profile: Profile) -> Ability:
    """`Student.ability`, from a student's profile."""
    belief = _belief(profile)
    low, high = interval(belief[:, None], ABILITIES)
    return Ability(float(belief @ ABILITIES), low.item(), high.item(), profile.answers)


def information(catalogue: Catalogue, profile: Profile, questions: np.ndarray) -> np.ndarray:
    """How much an answer to each of these questions would add to the precision of the ability."""
    estimate, cards = _belief(profile) @ ABILITIES, profile.card_columns()

    def variance(easiness: np.ndarray) -> np.ndarray:
        chance = chance_of(estimate + easiness)
        return chance * (1 - chance)

    # What each concept's answers have told already. A question with several has the mean of theirs.
    told, code = np.zeros(len(catalogue.concept_names)), catalogue.vocabulary.concepts.code
    for topic, amount in zip(cards.topic, (cards.evidence * variance(cards.easiness)).tolist(), strict=True):
        for concept in [topic] if topic in code else topic.split(";"):
            told[code.get(concept, 0)] += amount
    concept_set, concept = catalogue.set_members
    sizes = catalogue.vocabulary.set_sizes
    of_sets = np.bincount(concept_set, told[concept], len(sizes)) / sizes.clip(1)
    before = of_sets[catalogue.vocabulary.usual_set[questions]]
    after = before + variance(catalogue.expected_easiness[questions])
    return after / (1 + TOPIC_SPREAD**2 * after) - before / (1 + TOPIC_SPREAD**2 * before)


def _belief(profile: Profile) -> np.ndarray:
    """The chance of each of `ABILITIES`."""
    cards = profile.card_columns()
    log_odds = ABILITIES + cards.easiness[:, None]
    of_cards = cards.earned[:, None] * log_odds - cards.evidence[:, None] * np.log1p(np.exp(log_odds))
    topic, topics = pd.factorize(cards.topic)
    of_topics = np.zeros((len(topics), len(ABILITIES)))
    np.add.at(of_topics, topic, of_cards)
    total = np.log(np.exp(of_topics - of_topics.max(1, keepdims=True)) @ _SKILLS).sum(0)
    return normalised(_PRIOR * np.exp(total - total.max()))
