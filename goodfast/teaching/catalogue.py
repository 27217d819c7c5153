"""The questions that a model can offer, and what it knows about them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from goodfast.data.log import Log
from goodfast.data.vocabulary import ConceptSet, Ids, Vocabulary
from goodfast.errors import ArgumentError, DataError, unknown
from goodfast.io.questions import Questions
from goodfast.io.single_values import id_text
from goodfast.teaching.mastery import MasteryModel, lookup
from goodfast.teaching.tracks import concepts_of_sets, typical_of_sets


def id_list(ids: Any, what: str) -> list[str]:
    """One id or several, as distinct texts in their order. `what` names them in an error."""
    many = isinstance(ids, Iterable) and not isinstance(ids, str | bytes)
    names = list(dict.fromkeys(map(id_text, ids if many else [ids])))
    if "" in names:
        raise ArgumentError(f"A {what} id is empty.")
    return names


def with_listed_questions(vocabulary: Vocabulary, table: Questions) -> Vocabulary:
    """A vocabulary that knows the table's questions, with their concepts and numbers."""
    ids = table.ids.tolist()
    if not vocabulary.has_concepts and any(table.concepts or ()):
        raise DataError(
            "This model was trained on a log with no concepts, so each question is its own concept. "
            "Leave the concepts out of the table, or train on a log that has them."
        )
    grown, question, concept_set = vocabulary.encode_names(ids, table.concepts)
    if any(name not in grown.questions.code for name in ids):
        raise DataError(
            "This model was trained on a log with no question ids, so it can offer only concepts. "
            "Give each concept's name as the question_id, or train on a log that has questions."
        )
    usual = np.pad(vocabulary.usual_set, (0, len(grown.questions) - len(vocabulary.usual_set)))
    usual[question] = concept_set
    flat: dict[str, Any] = {n: Ids(getattr(grown, n).names) for n in ("questions", "concepts", "sets")}
    extras = vocabulary.extras.with_numbers(question, table.number_names, table.numbers)
    return replace(grown, usual_set=usual, extras=extras, **flat)


class Listing(NamedTuple):
    """What a catalogue says of one question."""

    concepts: ConceptSet = ()  # sorted. If empty, a known question keeps those that it has
    course: str | None = None
    retired: bool = False


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The part of a trained model that mastery and recommendations use, with look-ups that students share."""

    vocabulary: Vocabulary
    mastery: MasteryModel
    retired: frozenset[str]  # questions that are still known, but are no longer offered
    courses: Mapping[str, str] = field(default_factory=dict)  # by question, for those that have one

    @cached_property
    def question_names(self) -> np.ndarray:
        """Each question's id, by code."""
        return np.array(["", *self.vocabulary.questions.names], object)

    @cached_property
    def concept_names(self) -> list[str]:
        """Each concept's name, by code."""
        return ["", *self.vocabulary.concepts.names]

    @cached_property
    def concept_sets(self) -> list[ConceptSet]:
        """The names in each set of concepts, by code."""
        return [(), *self.vocabulary.sets.names]

    @cached_property
    def set_members(self) -> tuple[np.ndarray, np.ndarray]:
        """One entry for each concept of each set: the set's code, and the concept's."""
        return concepts_of_sets(self.vocabulary.members, np.arange(len(self.concept_sets)))

    @cached_property
    def offered(self) -> np.ndarray:
        """For each question's code, whether it may be recommended."""
        offered = np.ones(len(self.question_names), bool)
        offered[0] = offered[self.vocabulary.questions.codes(list(self.retired))] = False
        return offered

    @cached_property
    def easiness(self) -> np.ndarray:
        """Each question's easiness, by code; NaN where it is unknown."""
        return lookup(self.mastery.easiness, np.arange(len(self.question_names)))

    @cached_property
    def expected_easiness(self) -> np.ndarray:
        """`easiness`, with that of a question's concepts where its own is unknown."""
        typical = typical_of_sets(self.vocabulary.members, self.mastery)[self.vocabulary.usual_set]
        return np.where(np.isnan(self.easiness), typical, self.easiness)

    @cached_property
    def concept_parameters(self) -> np.ndarray:
        """For each concept's code, its column of `MasteryModel.of_concepts`."""
        return self.mastery.of_concepts(np.arange(len(self.concept_names))).T

    def question_codes(self, ids: Any) -> np.ndarray:
        """The codes of one question or several, all of which must be known."""
        names = id_list(ids, "question")
        codes = self.vocabulary.questions.codes(names)
        if not codes.all():
            error = unknown("question", names[codes.argmin()], self.vocabulary.questions.names)
            raise ArgumentError(f"{error} add_questions makes a question known.")
        return codes

    def identify(self, question: str, concepts: ConceptSet) -> tuple[str, int, ConceptSet]:
        """A live answer's question, its code (0 if unknown) and its concepts, as a log's are found."""
        vocabulary = self.vocabulary
        if not vocabulary.has_concepts:
            concepts = (question,) if question else ()
        elif not vocabulary.has_questions:
            concepts = concepts or tuple(sorted(filter(None, question.split(";"))))
            question = ";".join(concepts)
        code = vocabulary.questions.code.get(question, 0)
        return question, code, concepts or self.concept_sets[vocabulary.usual_set[code]]

    def is_unknown(self, question: str, concepts: ConceptSet) -> bool:
        """Whether the model has neither met the question nor been told its concepts."""
        _, code, concepts = self.identify(question, concepts)
        return not code and not (concepts and self.vocabulary.has_concepts)

    def unknown_answers(self, log: Log) -> np.ndarray:
        """`is_unknown` for each of a log's answers."""
        vocabulary = self.vocabulary
        unknown = (vocabulary.questions.codes(vocabulary.question_names(log).tolist()) == 0)[log.question]
        if vocabulary.has_concepts and unknown.any():
            unknown &= (log.concept_sets[:, 0] < 0)[log.concept_set]
        return unknown

    def in_course(self, course: Any) -> np.ndarray:
        """For each question's code, whether it is in this course, or in any of several."""
        chosen = np.zeros(len(self.question_names), bool)
        for name in id_list(course, "course"):
            if name not in self._questions_by_course:
                raise unknown("course", name, sorted(self._questions_by_course))
            chosen[self._questions_by_course[name]] = True
        return chosen

    @cached_property
    def _questions_by_course(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for question, course in self.courses.items():
            found.setdefault(course, []).append(self.vocabulary.questions.code[question])
        return found

    def listings(self) -> dict[str, Listing]:
        """Every question's listing, by id. `with_listings` takes them."""
        vocabulary = self.vocabulary
        sets = vocabulary.usual_set[1:] * vocabulary.has_concepts
        return {
            name: Listing(self.concept_sets[concept_set], self.courses.get(name), name in self.retired)
            for name, concept_set in zip(vocabulary.questions.names, sets.tolist(), strict=True)
        }

    def with_listings(self, listings: Mapping[str, Listing]) -> "Catalogue":
        """The catalogue with these questions added or changed.

        Its vocabulary is the very same unless a question or its concepts are new, and then students' states
        and profiles stay valid.
        """
        code, usual_set = self.vocabulary.questions.code, self.vocabulary.usual_set
        changed = sorted(
            name
            for name, listing in listings.items()
            if name not in code or listing.concepts not in ((), self.concept_sets[usual_set[code[name]]])
        )
        vocabulary = self.vocabulary
        if changed:
            concepts, no_numbers = [listings[n].concepts for n in changed], np.empty((len(changed), 0), "f")
            table = Questions(pd.Index(changed, dtype=str), concepts, no_numbers, ())
            vocabulary = with_listed_questions(vocabulary, table)
        retired = self.retired.difference(listings).union(n for n in listings if listings[n].retired)
        courses = {**self.courses, **{name: listing.course for name, listing in listings.items()}}
        return Catalogue(vocabulary, self.mastery, retired, {n: c for n, c in courses.items() if c})

    def with_questions(self, table: Questions) -> "Catalogue":
        """The catalogue with these questions on offer. Its concepts and courses replace older ones."""
        vocabulary = with_listed_questions(self.vocabulary, table)
        retired = self.retired.difference(table.ids)
        return Catalogue(vocabulary, self.mastery, retired, {**self.courses, **table.courses})

    def without_questions(self, ids: Any) -> "Catalogue":
        """The catalogue with these questions retired."""
        return replace(self, retired=self.retired.union(self.question_names[self.question_codes(ids)]))
