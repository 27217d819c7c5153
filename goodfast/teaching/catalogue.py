"""The questions that a model can offer, and what it knows about them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from goodfast.data.log import Log
from goodfast.data.single_values import id_text
from goodfast.data.vocabulary import ConceptSet, Ids, Vocabulary
from goodfast.errors import ArgumentError, DataError, unknown
from goodfast.io.questions import Questions
from goodfast.teaching.mastery import MasteryModel, rows_of
from goodfast.teaching.practice import concepts_of_sets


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


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The part of a trained model that mastery and recommendations use, with look-ups that students share."""

    vocabulary: Vocabulary
    mastery: MasteryModel
    retired: frozenset[str]  # questions that are still known, but are no longer offered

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
        """Each question's easiness, by code; NaN for one that nobody has answered."""
        return rows_of(self.mastery.easiness, np.arange(len(self.question_names))).astype(np.float64)

    @cached_property
    def concept_parameters(self) -> np.ndarray:
        """`MasteryModel.of_concepts` for every code."""
        return self.mastery.of_concepts(np.arange(len(self.concept_names)))

    def question_codes(self, ids: Any) -> np.ndarray:
        """The codes of one question or several, all of which must be known."""
        names = id_list(ids, "question")
        codes = self.vocabulary.questions.codes(names)
        if not codes.all():
            error = unknown("question", names[codes.argmin()], self.vocabulary.questions.names)
            raise ArgumentError(f"{error} add_questions makes a question known.")
        return codes

    def identify(self, question: str, concepts: ConceptSet) -> tuple[int, ConceptSet]:
        """A live answer's question code (0 if unknown) and its concepts, as a log's are found."""
        vocabulary = self.vocabulary
        if not vocabulary.has_concepts:
            concepts = (question,) if question else ()
        elif not vocabulary.has_questions:
            concepts = concepts or tuple(sorted(filter(None, question.split(";"))))
            question = ";".join(concepts)
        code = vocabulary.questions.code.get(question, 0)
        return code, concepts or self.concept_sets[vocabulary.usual_set[code]]

    def is_unknown(self, question: str, concepts: ConceptSet) -> bool:
        """Whether the model has neither met the question nor been told its concepts."""
        code, concepts = self.identify(question, concepts)
        return not code and not (concepts and self.vocabulary.has_concepts)

    def unknown_answers(self, log: Log) -> np.ndarray:
        """`is_unknown` for each of a log's answers."""
        vocabulary = self.vocabulary
        unknown = (vocabulary.questions.codes(vocabulary.question_names(log).tolist()) == 0)[log.question]
        if vocabulary.has_concepts and unknown.any():
            unknown &= (log.concept_sets[:, 0] < 0)[log.concept_set]
        return unknown

    def with_questions(self, table: Questions) -> "Catalogue":
        """The catalogue with these questions on offer. Concepts in the table replace older ones."""
        vocabulary = with_listed_questions(self.vocabulary, table)
        return Catalogue(vocabulary, self.mastery, self.retired.difference(table.ids))

    def without_questions(self, ids: Any) -> "Catalogue":
        """The catalogue with these questions retired."""
        return replace(self, retired=self.retired.union(self.question_names[self.question_codes(ids)]))
