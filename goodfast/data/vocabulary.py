"""Gives ids their codes. Code 0 means "none", and a vocabulary grows without moving any code."""

from collections import ChainMap
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from goodfast.data.log import Log

ConceptSet = tuple[str, ...]  # sorted names


class Ids:
    """Names in the order of their codes, from 1. A grown copy shares the names that it started with."""

    def __init__(self, names: Iterable[Any] = (), base: Mapping[Any, int] | None = None) -> None:
        self._base = base or {}
        self._added = {name: code for code, name in enumerate(names, len(self._base) + 1)}
        self.code = ChainMap(self._added, self._base) if base else self._added  # type: ignore[arg-type]

    def __len__(self) -> int:
        """The rows of a table with one for each code, 0 included."""
        return len(self._base) + len(self._added) + 1

    @property
    def names(self) -> list[Any]:
        return [*self._base, *self._added]

    def codes(self, names: Sequence[Hashable]) -> np.ndarray:
        return np.fromiter((self.code.get(name, 0) for name in names), np.int32, len(names))

    def missing(self, names: Iterable[Any]) -> list[Any]:
        return sorted({name for name in names if name and name not in self.code})

    def plus(self, new: list[Any]) -> "Ids":
        if not new:
            return self
        return Ids([*self._added, *new], self._base) if self._base else Ids(new, self._added)


@dataclass(frozen=True, eq=False)
class Vocabulary:
    questions: Ids = field(default_factory=Ids)
    concepts: Ids = field(default_factory=Ids)
    sets: Ids = field(default_factory=Ids)  # of ConceptSet
    members: np.ndarray = field(default_factory=lambda: np.zeros((1, 1), np.int32))  # set -> concepts, then 0
    usual_set: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int32))  # question -> set
    has_questions: bool = True  # if not, each set of concepts is a question
    has_concepts: bool = True  # if not, each question is its own concept
    # The model has rows for this many questions, sets and concepts. Later codes are only names to it.
    modelled: tuple[int, int, int] = (1, 1, 1)

    @staticmethod
    def of(log: Log) -> "Vocabulary":
        """An empty vocabulary for logs like this one."""
        has_concepts = bool((log.concept_sets[:, 0] >= 0)[log.concept_set].any())
        return Vocabulary(has_questions=log.has_questions, has_concepts=has_concepts)

    def learn(self, log: Log) -> "Vocabulary":
        """This vocabulary with a log's ids added, and the commonest concepts of each new question."""
        grown, question, concept_set = self.encode(log)
        pairs, counts = np.unique(
            (question.astype(np.int64) << 32 | concept_set)[concept_set > 0], return_counts=True
        )
        pairs = pairs[np.argsort(-counts, kind="stable")]
        questions, commonest = np.unique(pairs >> 32, return_index=True)
        usual = np.zeros(len(grown.questions), np.int32)
        usual[questions] = pairs[commonest] & 0xFFFFFFFF
        known = np.flatnonzero(self.usual_set)
        usual[known] = self.usual_set[known]
        flat = {name: Ids(getattr(grown, name).names) for name in ("questions", "concepts", "sets")}
        return replace(grown, usual_set=usual, **flat)  # type: ignore[arg-type]

    def all_modelled(self) -> "Vocabulary":
        return replace(self, modelled=(len(self.questions), len(self.sets), len(self.concepts)))

    def encode(self, log: Log) -> tuple["Vocabulary", np.ndarray, np.ndarray]:
        """`encode_names` for each answer of a log."""
        width = len(log.concept_sets)
        pair, pairs = pd.factorize(log.question.astype(np.int64) * width + log.concept_set)
        sets, questions = set_names(log), self.question_names(log)[pairs // width].tolist()
        grown, question, concept_set = self.encode_names(questions, [sets[row] for row in pairs % width])
        return grown, question[pair], concept_set[pair]

    def question_names(self, log: Log) -> np.ndarray:
        if self.has_questions and not log.has_questions:
            return np.full(
                len(log.questions), "", object
            )  # these names are concepts, and must match no question
        return log.questions.to_numpy(object)

    def encode_names(
        self, questions: list[str], sets: list[ConceptSet] | None
    ) -> tuple["Vocabulary", np.ndarray, np.ndarray]:
        """Codes for questions and their concepts, under a copy that has grown to hold any new ones.

        A question given without concepts takes those that it had in training.
        """
        if not self.has_concepts:
            sets = [(question,) for question in questions]
        elif not self.has_questions:
            named = zip(questions, sets or [()] * len(questions), strict=True)
            sets = [names or tuple(sorted(filter(None, question.split(";")))) for question, names in named]
            questions = [";".join(names) for names in sets]
        grown = self._plus(questions, sets or [])
        question = grown.questions.codes(questions)
        usual = self.usual_set[np.where(question < len(self.usual_set), question, 0)]
        if sets is None:
            return grown, question, usual
        given = grown.sets.codes(sets)
        return grown, question, np.where(given > 0, given, usual)

    def _plus(self, questions: list[str], sets: list[ConceptSet]) -> "Vocabulary":
        new_questions, new_sets = self.questions.missing(questions), self.sets.missing(sets)
        if not new_questions and not new_sets:
            return self
        concepts = self.concepts.plus(self.concepts.missing(name for names in new_sets for name in names))
        return replace(
            self,
            questions=self.questions.plus(new_questions),
            concepts=concepts,
            sets=self.sets.plus(new_sets),
            members=_with_members(self.members, new_sets, concepts),
        )

    @cached_property
    def for_model(self) -> tuple[np.ndarray, np.ndarray]:
        """Each set's members and code as the model sees them.

        A set that it lacks stands as the smallest one that it has with the set's first concept.
        """
        _, sets, known_concepts = self.modelled
        members = np.where(self.members < known_concepts, self.members, 0).astype(np.int64)
        by_size = np.argsort((members[:sets] > 0).sum(1), kind="stable")
        concepts, first = np.unique(members[by_size], return_index=True)
        nearest = np.zeros(len(self.concepts), np.int32)
        nearest[concepts] = by_size[first // self.members.shape[1]]
        return members, np.concatenate([np.arange(sets), nearest[members[sets:, 0]]])

    def to_json(self) -> dict[str, Any]:
        return {
            "questions": self.questions.names,
            "concepts": self.concepts.names,
            "sets": self.sets.names,
            "usual_set": self.usual_set.tolist(),
            "has_questions": self.has_questions,
            "has_concepts": self.has_concepts,
            "modelled": self.modelled,
        }

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Vocabulary":
        concepts, sets = Ids(saved["concepts"]), [tuple(names) for names in saved["sets"]]
        members = _with_members(Vocabulary().members, sets, concepts)
        usual = np.array(saved["usual_set"], np.int32)
        flags = saved["has_questions"], saved["has_concepts"], tuple(saved["modelled"])
        return Vocabulary(Ids(saved["questions"]), concepts, Ids(sets), members, usual, *flags)


def set_names(log: Log) -> list[ConceptSet]:
    concepts = log.concepts.tolist()
    return [tuple(sorted(concepts[c] for c in row if c >= 0)) for row in log.concept_sets.tolist()]


def _with_members(members: np.ndarray, sets: list[ConceptSet], concepts: Ids) -> np.ndarray:
    if not sets:
        return members
    width = max(members.shape[1], *map(len, sets))
    rows = [sorted(concepts.code[name] for name in names) + [0] * (width - len(names)) for names in sets]
    return np.concatenate(
        [np.pad(members, ((0, 0), (0, width - members.shape[1]))), np.array(rows, np.int32)]
    )
