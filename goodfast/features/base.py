"""The interface of a model's running features."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from goodfast.data.answers import Answers
from goodfast.data.sizes import Sizes


class Features:
    """Running features of a student's whole history, made before it is cut into windows. Here, none.

    A subclass reads earlier answers through `Scan` and `latest`, which keep bundles apart and let a live
    student go on from a stored state.
    """

    # Whether `learn` keeps tables that the held-out students should join, once training has ended.
    learns_from_everyone: ClassVar[bool] = False
    # For each of `tables` whose row could give one student away, the field of `Sizes` that counts its rows.
    id_tables: ClassVar[dict[str, str]] = {}

    @classmethod
    def settle(cls, sizes: Sizes) -> Sizes:
        """The sizes of a new model, with the names of the features that it reads if those may change."""
        return sizes

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes

    def configure(self, options: Mapping[str, Any]) -> None:
        """Take those of the backbone's options that the features depend on."""

    def tables(self) -> dict[str, np.ndarray]:
        """A copy of what `learn` has kept, to be saved. A table about ids has a row for each code."""
        return {}

    def load_tables(self, tables: Mapping[str, np.ndarray]) -> None:
        """Take a copy of what `tables` gave, in place of anything learned so far."""

    def grown(self, sizes: Sizes) -> Self:
        """A copy with room for more ids. The new rows start as they would in a new model."""
        larger, own = type(self)(sizes), self.tables()
        tables = larger.tables()
        for name, table in tables.items():
            table[tuple(map(slice, own[name].shape))] = own[name]
        larger.load_tables(tables)
        return larger

    def of(self, answers: Answers) -> np.ndarray:
        """float16 or float32 [rows, features], from the answers that each row may see."""
        return np.empty((len(answers), 0), np.float16)

    def of_concepts(self, answers: Answers) -> np.ndarray:
        """float32 [pairs, features], for each of `answers.concept_pairs`.

        A model finds them in `Steps.features`, after those of `of`, one concept's after another's.
        """
        return np.empty((0, 0), np.float32)

    def of_questions(self, answers: Answers) -> np.ndarray | None:
        """float32 [question codes, features] with a row for every question in `answers`, or None.

        A model finds them in `Steps.features`, after those of `of`. They are held once for each question.
        """
        return None

    def learn(self, answers: Answers, new: np.ndarray) -> None:
        """Add the training rows where `new` is true to any statistics kept. A large log comes in parts."""

    def for_training(self, answers: Answers, new: np.ndarray) -> np.ndarray:
        """The features to train on, for rows that `learn` has been given. Usually those of prediction."""
        return self.over(answers)

    def over(self, answers: Answers) -> np.ndarray:
        """`of`, computed in pieces that fit the cache."""
        return answers.gather(lambda rows: self.of(answers[rows]))
