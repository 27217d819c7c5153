"""Gives ids their codes. Code 0 means "none", and a vocabulary grows without moving any code."""

from collections import ChainMap
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from goodfast.data.blocks import blocks
from goodfast.data.extras import Extras
from goodfast.data.log import Log
from goodfast.progress import tracked

ConceptSet = tuple[str, ...]  # sorted names


class Ids:
    """Names in the order of their codes, from 1. A grown copy shares the names that it started with."""

    def __init__(self, names: Iterable[Any] = (), base: Mapping[Any, int] | None = None) -> None:
        self.is_grown, self._base = base is not None, base or {}
        self._added = {name: code for code, name in enumerate(names, len(self._base) + 1)}
        self.code = ChainMap(self._added, self._base) if base else self._added  # type: ignore[arg-type]

    def __len__(self) -> int:
        """The rows of a table with one for each code, 0 included."""
        return len(self._base) + len(self._added) + 1

    @property
    def names(self) -> list[Any]:
        """Every name. The one with code c is at index c - 1."""
        return [*self._base, *self._added]

    def codes(self, names: Sequence[Hashable]) -> np.ndarray:
        """The int32 code of each name, or 0 for one that is not here."""
        codes = map(self._base.get, names, map(self._added.get, names, repeat(0)))
        return np.fromiter(codes, np.int32, len(names))

    def lasting_keys(self, codes: np.ndarray) -> np.ndarray:
        """A number below 2**49 for each code, which is the same however this copy has grown.

        An added name's code depends on which other names came with it, so its key is a hash instead.
        """
        if not self.is_grown:
            return codes
        digests = (
            blake2b(name.encode(errors="surrogatepass"), digest_size=6).digest() for name in self._added
        )
        hashes = np.array([2**48 + int.from_bytes(digest) for digest in digests], np.int64)
        added = codes - len(self._base) - 1
        return np.where(added < 0, codes, hashes.take(added, mode="clip"))

    def missing(self, names: Iterable[Any]) -> list[Any]:
        """Those of `names` that have no code, sorted. An empty name stands for none, and needs no code."""
        return sorted(filter(None, set(names).difference(self._base).difference(self._added)))

    def plus(self, new: list[Any]) -> "Ids":
        """A copy in which the `new` names have the next codes."""
        if not new:
            return self
        return Ids([*self._added, *new], self._base) if self.is_grown else Ids(new, self._added)


class LogCodes(NamedTuple):
    """Turns a log's own numbering of questions and concept sets into a model's codes."""

    vocabulary: "Vocabulary"  # grown to hold the log's ids
    of_question: np.ndarray  # [2, the log's questions]: a question's code, and that of its usual concepts
    of_set: np.ndarray  # [2, the log's sets]: the same two codes where the set decides them, and else 0

    def encode(self, question: np.ndarray, concept_set: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The model's question and concept set codes, for rows with these codes of the log."""
        by_set = self.of_set.take(concept_set, 1)
        codes = np.where(by_set > 0, by_set, self.of_question.take(question, 1))
        return codes[0], codes[1]


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The questions, concepts and sets of concepts that a model knows by name."""

    questions: Ids = field(default_factory=Ids)
    concepts: Ids = field(default_factory=Ids)
    sets: Ids = field(default_factory=Ids)  # of ConceptSet
    members: np.ndarray = field(default_factory=lambda: np.zeros((1, 1), np.int32))  # set -> concepts, then 0
    usual_set: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int32))  # question -> set
    has_questions: bool = True  # if not, each set of concepts is a question
    has_concepts: bool = True  # if not, each question is its own concept
    # The model has rows for this many questions, sets and concepts. Later codes are only names to it.
    modelled: tuple[int, int, int] = (1, 1, 1)
    extras: Extras = field(default_factory=Extras)

    @staticmethod
    def of(log: Log, keep: np.ndarray | None = None) -> "Vocabulary":
        """An empty vocabulary for logs like this one, or like its rows where `keep` is true."""
        named = (log.concept_sets[:, 0] >= 0)[log.concept_set]
        has_concepts = bool(named.any() if keep is None else named.any(where=keep))
        return Vocabulary(has_questions=log.has_questions, has_concepts=has_concepts)

    def learn(self, log: Log, keep: np.ndarray | None = None) -> "Vocabulary":
        """A copy with a log's ids added, in which each new question has its commonest concepts.

        If `keep` is given, only the rows where it is true count.
        """
        codes, found = self.codes_for(log, keep), []
        for questions, sets in _in_chunks(log, keep):
            question, concept_set = codes.encode(questions, sets)
            pairs = (question.astype(np.int64) << 32 | concept_set)[concept_set > 0]
            found.append(np.stack(np.unique(pairs, return_counts=True)))
        pairs, counts = np.concatenate(found, 1)
        pairs, pair = np.unique(pairs, return_inverse=True)
        pairs = pairs[np.argsort(-np.bincount(pair, counts), kind="stable")]
        questions, commonest = np.unique(pairs >> 32, return_index=True)

        grown = codes.vocabulary
        usual = np.zeros(len(grown.questions), np.int32)
        usual[questions] = pairs[commonest] & 0xFFFFFFFF
        known = np.flatnonzero(self.usual_set)
        usual[known] = self.usual_set[known]
        flat = {name: Ids(getattr(grown, name).names) for name in ("questions", "concepts", "sets")}
        return replace(grown, usual_set=usual, **flat)  # type: ignore[arg-type]

    def all_modelled(self) -> "Vocabulary":
        """A copy for a model that has a row for every id that is here now."""
        return replace(self, modelled=(len(self.questions), len(self.sets), len(self.concepts)))

    def codes_for(self, log: Log, keep: np.ndarray | None = None) -> LogCodes:
        """Codes for the ids in a log's rows, or in those where `keep` is true."""
        has_question, has_set = np.zeros(len(log.questions), bool), np.zeros(len(log.concept_sets), bool)
        is_empty = log.concept_sets[:, 0] < 0
        for question, concept_set in _in_chunks(log, keep):
            has_set[concept_set] = True
            # If sets stand for questions, a row's question matters only where it names no concept.
            has_question[question if self.has_questions else question[is_empty[concept_set]]] = True
        questions = np.where(has_question, self.question_names(log), "").tolist()
        sets = [names if used else () for names, used in zip(set_names(log), has_set.tolist(), strict=True)]
        grown, *codes = self.encode_names(questions + [""] * len(sets), [()] * len(questions) + sets)
        of_question, of_set = (part.copy() for part in np.hsplit(np.stack(codes), [len(questions)]))
        return LogCodes(grown, of_question, of_set)

    def question_names(self, log: Log) -> np.ndarray:
        """The names of a log's questions, as this vocabulary should look them up."""
        if self.has_questions and not log.has_questions:
            # The log's names are really concepts, and must not match a question that is spelled the same.
            return np.full(len(log.questions), "", object)
        return log.questions.to_numpy(object)

    def encode_names(
        self, questions: list[str], sets: list[ConceptSet] | None
    ) -> tuple["Vocabulary", np.ndarray, np.ndarray]:
        """Codes for questions and their concepts, under a copy that has grown to hold any new ones.

        A question given without concepts takes those that it had in training.
        """
        if not self.has_concepts:
            sets = [(question,) if question else () for question in questions]
        elif not self.has_questions:
            named = zip(questions, sets or [()] * len(questions), strict=True)
            sets = [names or tuple(sorted(filter(None, question.split(";")))) for question, names in named]
            questions = [";".join(names) for names in sets]
        grown = self._plus(questions, sets or [])
        question = grown.questions.codes(questions)
        usual = self._usual_set_or_none.take(question, mode="clip")
        if sets is None or not any(sets):
            return grown, question, usual
        given = grown.sets.codes(sets)
        return grown, question, np.where(given > 0, given, usual)

    @cached_property
    def _usual_set_or_none(self) -> np.ndarray:
        """`usual_set`, with a last entry for every later code. A row with no question has no usual set."""
        return np.concatenate([[0], self.usual_set[1:], [0]], dtype=np.int32)

    def _plus(self, questions: list[str], sets: list[ConceptSet]) -> "Vocabulary":
        new_questions, new_sets = self.questions.missing(questions), self.sets.missing(sets)
        if not new_questions and not new_sets:
            return self
        concepts = self.concepts.plus(self.concepts.missing(name for names in new_sets for name in names))
        grown = replace(
            self,
            questions=self.questions.plus(new_questions),
            concepts=concepts,
            sets=self.sets.plus(new_sets),
            members=_with_members(self.members, new_sets, concepts),
        )
        if not new_sets:  # a live answer to a new question should not pay for these tables again
            vars(grown).update(for_model=self.for_model, set_sizes=self.set_sizes)
        return grown

    @cached_property
    def set_sizes(self) -> np.ndarray:
        """How many concepts each set has."""
        return np.count_nonzero(self.members, axis=1)

    @cached_property
    def for_model(self) -> tuple[np.ndarray, np.ndarray]:
        """Each set's members and code as the model sees them.

        A set that the model lacks gets the code of its smallest set that holds the first concept.
        """
        _, sets, known_concepts = self.modelled
        members = np.where(self.members < known_concepts, self.members, 0)
        by_size = np.argsort((members[:sets] > 0).sum(1), kind="stable")
        concepts, first = np.unique(members[by_size], return_index=True)
        nearest = np.zeros(len(self.concepts), np.int32)
        nearest[concepts] = by_size[first // self.members.shape[1]]
        return members, np.concatenate([np.arange(sets, dtype=np.int32), nearest[members[sets:, 0]]])

    def to_json(self) -> dict[str, Any]:
        """The vocabulary as plain values, which `from_json` reads. The questions' numbers are left out."""
        return {
            "questions": self.questions.names,
            "concepts": self.concepts.names,
            "sets": self.sets.names,
            "usual_set": self.usual_set.tolist(),
            "has_questions": self.has_questions,
            "has_concepts": self.has_concepts,
            "modelled": self.modelled,
            "categories": self.extras.categories,
            "number_names": self.extras.number_names,
        }

    @staticmethod
    def from_json(saved: dict[str, Any], numbers: np.ndarray) -> "Vocabulary":
        """The vocabulary that `to_json` described, and whose `extras` had these numbers."""
        concepts, sets = Ids(saved["concepts"]), [tuple(names) for names in saved["sets"]]
        members = _with_members(Vocabulary().members, sets, concepts)
        usual = np.array(saved["usual_set"], np.int32)
        flags = saved["has_questions"], saved["has_concepts"], tuple(saved["modelled"])
        extras = Extras(dict(sorted(saved["categories"].items())), tuple(saved["number_names"]), numbers)
        return Vocabulary(Ids(saved["questions"]), concepts, Ids(sets), members, usual, *flags, extras)


def set_names(log: Log) -> list[ConceptSet]:
    """The sorted names in each of a log's sets of concepts."""
    concepts = log.concepts.tolist()
    return [tuple(sorted(concepts[c] for c in row if c >= 0)) for row in log.concept_sets.tolist()]


def _in_chunks(log: Log, keep: np.ndarray | None) -> Iterable[tuple[np.ndarray, np.ndarray]]:
    """The question and concept set of the rows where `keep` is true, a million at a time."""
    parts = list(blocks(len(log))) or [slice(0, 0)]
    for rows in tracked(parts, "Listing the questions", len(parts)):
        kept = slice(None) if keep is None else keep[rows]
        yield log.question[rows][kept], log.concept_set[rows][kept]


def _with_members(members: np.ndarray, sets: list[ConceptSet], concepts: Ids) -> np.ndarray:
    """The table of sets' members, with a row added for each of `sets`."""
    if not sets:
        return members
    grown = np.zeros((len(members) + len(sets), max(members.shape[1], *map(len, sets))), np.int32)
    grown[: len(members), : members.shape[1]] = members
    for row, names in zip(grown[len(members) :], sets, strict=True):
        row[: len(names)] = sorted(concepts.code[name] for name in names)
    return grown
