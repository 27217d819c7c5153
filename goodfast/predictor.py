"""What a fitted tracer can do: predict, score, follow live students and inform a teacher."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
import pandas as pd

from goodfast.data.log import Log
from goodfast.data.single_values import parse_timestamp
from goodfast.errors import ArgumentError, NotFittedError, explaining_memory
from goodfast.fitted import Fitted
from goodfast.inference.evaluate import evaluate, probabilities
from goodfast.io.questions import read_questions
from goodfast.io.read import read_log
from goodfast.io.write import check_output, prediction_table, write_predictions
from goodfast.progress import bars_hidden
from goodfast.settings import Settings
from goodfast.student import Student, predict_for_class
from goodfast.teaching.catalogue import Catalogue
from goodfast.teaching.classroom import class_mastery
from goodfast.teaching.questions import question_analysis

# Each tracer's live students, who must hear of changes to its catalogue. A copy of a tracer has none.
_LIVE_STUDENTS: WeakKeyDictionary["Predictor", WeakSet[Student]] = WeakKeyDictionary()


@dataclass(eq=False, repr=False)
class Predictor(Settings):
    """The methods of `KnowledgeTracer` that use a trained model. `Tracer` adds those that make one.

    A `log` is a DataFrame, a path or a `Log`, and `**reading` stands for `read_log`'s options.
    """

    def predict_proba(self, log: Any, **reading: Any) -> np.ndarray:
        """Predict each row of a log from the same student's earlier answers.

        Returns:
            The chance of a right answer for each row, in the log's order. It is NaN for a skipped row.
        """
        answers, probability = self._predict(log, reading)
        return np.append(probability, np.nan)[answers.answer_of_row]

    def predict_table(self, log: Any, **reading: Any) -> pd.DataFrame:
        """Predict each row of a log, as `predict_proba` does.

        Returns:
            The columns user_id, question_id, correct and probability, in the log's order. If some rows ask a
            question that the model does not know and give it no concepts, a column `unknown` marks them.
        """
        answers, probability = self._predict(log, reading)
        return prediction_table(answers, probability, self.fitted.catalogue.unknown_answers(answers))

    def write_predictions(self, log: Any, path: str | os.PathLike, **reading: Any) -> None:
        """Write `predict_table` to a .csv, .csv.gz, .tsv or .parquet file, without ever holding it whole."""
        check_output(path, [log])
        answers, probability = self._predict(log, reading)
        with bars_hidden(not self.progress):
            write_predictions(answers, probability, self.fitted.catalogue.unknown_answers(answers), path)

    @explaining_memory()
    def evaluate(
        self,
        log: Any,
        *,
        all: bool = False,
        against: "Predictor | None" = None,
        steps_ahead: int = 1,
        trained_on: str | None = None,
        **reading: Any,
    ) -> dict[str, Any]:
        """Score the model on the answers that it was not trained on.

        Args:
            log: the answers to score, with any earlier ones as their history.
            all: also score the answers that it was trained on.
            against: another fitted tracer. Both are scored on the answers that neither was trained on.
            steps_ahead: predict each answer with the `steps_ahead - 1` answers before it hidden.
            trained_on: which answers of known students it was trained on, where its record cannot
                tell: "none", "start", "times" or "all". docs/training.md explains them.

        Returns:
            The metrics by name. With `against`, also this model's `gain` in AUC, and a `verdict`.
        """
        if not isinstance(against, Predictor | None):
            raise ArgumentError("against takes a fitted tracer, such as KnowledgeTracer.load(folder) gives.")
        with bars_hidden(not self.progress):
            other = None if against is None else (against.fitted, against.read(log, **reading))
            return evaluate(self.fitted, self.read(log, **reading), all, other, steps_ahead, trained_on)

    def student(self, history: Any = None, **reading: Any) -> Student:
        """A live student, who starts from one student's rows, or from nothing."""
        empty = history is None or (isinstance(history, pd.DataFrame | Log | list) and len(history) == 0)
        return self._enrol(
            Student(self.fitted, None if empty else self.read(history, keep_ids=True, **reading))
        )

    def load_student(self, saved: dict[str, Any] | str | os.PathLike) -> Student:
        """A student from `Student.state`, or from the file that `Student.save` wrote."""
        return self._enrol(Student.restore(self.fitted, saved))

    def predict_class(
        self,
        students: Sequence[Student],
        questions: Iterable[Any],
        concepts: Any = None,
        timestamp: Any = None,
    ) -> np.ndarray:
        """[students, questions]: `Student.predict` for a whole class, in few passes."""
        return predict_for_class(self.fitted, students, questions, concepts, timestamp)

    @explaining_memory()
    def class_mastery(self, log: Any, *, timestamp: Any = None, **reading: Any) -> pd.DataFrame:
        """Every student's mastery of each concept that they have attempted.

        Args:
            log: the students' answers.
            timestamp: the moment to which mastery has faded. By default it has not faded.

        Returns:
            The columns user_id and concept_id, then those of `Student.mastery_table`.
        """
        moment = parse_timestamp(timestamp, self.fitted.schema)
        with bars_hidden(not self.progress):
            return class_mastery(self.fitted.catalogue, self.read(log, **reading), moment)

    @explaining_memory()
    def question_analysis(self, log: Any, **reading: Any) -> pd.DataFrame:
        """Judge each question that is answered in a log, from that log alone.

        Returns:
            The columns question_id, answers, correct_rate, difficulty (the log-odds that an average student
            gets it wrong), discrimination (the correlation of success with ability on the other questions)
            and suspect (whether stronger students do clearly worse, as with a wrong answer key).
        """
        return question_analysis(self.read(log, **reading))

    def add_questions(self, table: Any, **reading: Any) -> Self:
        """Make questions known and recommendable, with no training. A retired one is offered again.

        Args:
            table: a DataFrame or a path, with the column question_id and, optionally, concept_id.

        Returns:
            This tracer. Its live students know the questions too.
        """
        questions = read_questions(table, self.fitted.schema, **reading)
        return self._adopt_catalogue(self.fitted.catalogue.with_questions(questions))

    def retire_questions(self, ids: Any) -> Self:
        """Stop recommending questions. Answers to them still count, and they can still be predicted.

        Args:
            ids: one question's id, or several.

        Returns:
            This tracer. Its live students are no longer offered the questions either.
        """
        return self._adopt_catalogue(self.fitted.catalogue.without_questions(ids))

    def read(self, log: Any, **reading: Any) -> Log:
        """Read a log as the training log was read, except where `reading` says otherwise.

        Returns:
            A `Log`, which every method takes in place of a path, so that a large file is read once.
        """
        with bars_hidden(not self.progress):
            return read_log(log, schema=self.fitted.schema.with_options(self.reading_options()), **reading)

    @property
    def fitted(self) -> Fitted:
        """The trained model. Raises `NotFittedError` before `fit` or `load`."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("This KnowledgeTracer is not fitted yet. Call fit, or KnowledgeTracer.load.")
        return self.fitted_

    @explaining_memory()
    def _predict(self, log: Any, reading: dict[str, Any]) -> tuple[Log, np.ndarray]:
        with bars_hidden(not self.progress):
            answers = self.read(log, **reading)
            self.fitted.warn_of_unknown_questions(answers)
            return answers, probabilities(self.fitted, answers)

    def _enrol(self, student: Student) -> Student:
        _LIVE_STUDENTS.setdefault(self, WeakSet()).add(student)
        return student

    def _adopt_catalogue(self, catalogue: Catalogue) -> Self:
        before = self.fitted
        self.fitted_ = replace(before, vocabulary=catalogue.vocabulary, retired=catalogue.retired)
        for student in list(_LIVE_STUDENTS.get(self, ())):
            student.follow_catalogue(before, self.fitted_)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "fitted_" in vars(self)
