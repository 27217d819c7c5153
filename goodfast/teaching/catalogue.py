"""The questions that a model knows, by concept."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from goodfast.data.vocabulary import Vocabulary
from goodfast.errors import unknown
from goodfast.inference.events import Candidates, concept_names

SAMPLE = 16  # questions that stand for a concept


def _codes(vocabulary: Vocabulary, concepts: Any) -> np.ndarray:
    names = concept_names(concepts, separator="")
    for name in names:
        if name not in vocabulary.concepts.code:
            raise unknown("concept", name, vocabulary.concepts.names)
    return vocabulary.concepts.codes(names)


def questions_of(vocabulary: Vocabulary, concepts: Any) -> list[str]:
    """Every question, or those that have any of these concepts."""
    names = vocabulary.questions.names
    if concepts is None:
        return names
    fits = np.isin(vocabulary.members, _codes(vocabulary, concepts)).sum(1)
    return [names[i] for i in np.flatnonzero(fits[vocabulary.usual_set[1:]])]


@dataclass(frozen=True)
class Probe:
    asked: Candidates
    concepts: pd.Index
    concept: np.ndarray  # for each pair of a concept and a question that stands for it
    question: np.ndarray

    def means(self, probability: np.ndarray) -> pd.Series:
        mean = np.bincount(self.concept, probability[self.question]) / np.bincount(self.concept)
        return pd.Series(mean, self.concepts, name="mastery").sort_index()


def mastery_probe(vocabulary: Vocabulary, concepts: Any) -> Probe:
    """A sample of each concept's questions, evenly spaced, and the same for every student at every time."""
    wanted = np.arange(1, len(vocabulary.concepts)) if concepts is None else _codes(vocabulary, concepts)
    members = vocabulary.members[vocabulary.usual_set]
    question, slot = np.nonzero(np.isin(members, wanted))
    concept = pd.Index(wanted).get_indexer(members[question, slot])
    group = pd.Series(concept).groupby(concept)
    rank, size = group.cumcount().to_numpy(), group.transform("size").to_numpy()
    chosen = rank * SAMPLE // size != (rank - 1) * SAMPLE // size
    distinct, question = np.unique(question[chosen], return_inverse=True)

    # A concept that is no question's usual one is asked about by name alone.
    alone = np.setdiff1d(np.arange(len(wanted)), concept)
    all_questions, all_concepts = vocabulary.questions.names, vocabulary.concepts.names
    names = [all_concepts[code - 1] for code in wanted]
    asked = Candidates(
        [all_questions[code - 1] for code in distinct] + [""] * len(alone),
        [()] * len(distinct) + [(names[i],) for i in alone],
        math.nan,
    )
    pairs = np.append(concept[chosen], alone), np.append(question, len(distinct) + np.arange(len(alone)))
    return Probe(asked, pd.Index(names, name="concept_id"), *pairs)
