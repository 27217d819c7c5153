"""The tracer: it trains, predicts, follows live students, saves and loads. To users, `KnowledgeTracer`.

Training needs torch, and prediction with the default model must not, so `training` is imported on first use.
"""

import inspect
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from typing import Any, Self
from weakref import WeakSet

import numpy as np
import pandas as pd

from goodfast import errors
from goodfast.checkpoint import folder, packing
from goodfast.checkpoint.migrations import migrate
from goodfast.cores import single_threaded
from goodfast.data.log import Log
from goodfast.data.schema import Schema
from goodfast.data.vocabulary import Vocabulary
from goodfast.errors import ArgumentError, explaining_shortages
from goodfast.fitted import Fitted
from goodfast.inference.evaluate import evaluate, probabilities
from goodfast.io.questions import read_questions
from goodfast.io.read import read_log
from goodfast.io.single_values import id_text, parse_timestamp
from goodfast.io.summary import log_reading_notes
from goodfast.io.write import check_output, prediction_table, write_predictions
from goodfast.models.numpy_model import NumpyModel
from goodfast.models.tally.definition import EVERY_INPUT, shipped_weights
from goodfast.processes import is_first_process
from goodfast.progress import bars_hidden
from goodfast.record.record import TrainingRecord
from goodfast.settings import PARAMETERS, Settings
from goodfast.student import Student, predict_for_class
from goodfast.teaching.catalogue import Catalogue
from goodfast.teaching.classroom import class_mastery
from goodfast.teaching.fit import mastery_from_predictions
from goodfast.teaching.questions import question_analysis

logger = logging.getLogger("goodfast")
EXTRA_INPUTS = ("features", "known_before", "questions")


class Tracer:
    """All of `KnowledgeTracer` that does not need scikit-learn.

    It takes the parameters of `Settings`, and each can be read and set as an attribute. A `log` is a
    DataFrame, a path or a `Log`, and `**reading` stands for `read_log`'s options.
    """

    settings: Settings
    fitted_: Fitted

    def __init__(self, *values: Any, **params: Any) -> None:
        self.settings = Settings(*values, **params)
        self._students: WeakSet[Student] = WeakSet()  # they must hear of changes to the catalogue

    __init__.__signature__ = inspect.signature(Settings.__init__)  # type: ignore[attr-defined]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.settings, name) if name in PARAMETERS else object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in PARAMETERS:
            name, value = "settings", replace(self.settings, **{name: value})
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_students": None}  # a copy has no live students

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _students=WeakSet())

    def fit(
        self,
        log: Any,
        y: None = None,
        *,
        validation: Any = None,
        callbacks: Iterable[Callable[[dict[str, Any]], Any]] | None = None,
        out: str | os.PathLike | None = None,
        resume: bool = False,
        overwrite: bool = False,
        trained_on: str | None = None,
        **reading: Any,
    ) -> Self:
        """Train a new model.

        Args:
            log: the answers to learn from.
            y: must be None, since the answers are the log's column `correct`.
            validation: a log to stop on, in place of students held out of `log`. Answers that are also
                in `log` serve only as history.
            callbacks: functions that are given each epoch's figures as a dict. One that returns True
                stops training.
            out: a folder to save to after every epoch.
            resume: go on with the interrupted run in `out`.
            overwrite: replace a model in `out`.
            trained_on: which of `validation`'s answers are in `log`, as for `evaluate`.
            **reading: may also hold `features`, `known_before` and `questions`, in place of the parameters.

        Returns:
            This tracer.
        """
        self._refuse_y(y)
        inputs = {name: reading.pop(name) for name in EXTRA_INPUTS if name in reading}
        settings = replace(self.settings, **inputs)
        if resume and out is None:
            raise ArgumentError("resume needs out, the folder of the run to go on with.")
        with self._working(), ExitStack() as stack:
            from goodfast.hardware import choose_device
            from goodfast.training.callbacks import checked_callbacks
            from goodfast.training.fit import fit
            from goodfast.training.resume import SavedRun

            stack.enter_context(single_threaded())  # torch may only now have been loaded
            settings.check()
            device, callbacks, saved = choose_device(settings.device), checked_callbacks(callbacks), None
            if out is not None:
                check_output(out, [log, validation, settings.questions])
                saved = stack.enter_context(closing(SavedRun(out, settings, resume, overwrite)))
            answers = log_reading_notes(read_log(log, **settings.reading_options() | reading)).for_training()
            held_out = None if validation is None else read_log(validation, schema=answers.schema)
            logger.info(f"Training on the device {device}.")
            self._adopt(fit(answers, settings, saved, held_out, callbacks, trained_on))
        vars(self).pop("update_", None)
        return self

    def partial_fit(
        self,
        log: Any,
        y: None = None,
        *,
        epochs: int | None = None,
        validation: Any = None,
        trained_on: str | None = None,
        force: bool = False,
        **reading: Any,
    ) -> Self:
        """Update the model with the answers in `log` that are new to it, unless that makes it clearly worse.

        The update is accepted whole or not at all, and `update_` then says which and why. A tracer that
        is not fitted yet is simply fitted.

        Args:
            log: the new answers. Earlier answers of the same students serve as their history.
            y: must be None, as for `fit`.
            epochs: the most epochs, in place of the parameter of that name.
            validation: a log to judge the update on, in place of students held out of `log`.
            trained_on: as for `evaluate`.
            force: train on every new answer, and accept the result without judging it.

        Returns:
            This tracer. Students made before the call keep the earlier model.
        """
        self._refuse_y(y)
        settings = self.settings if epochs is None else replace(self.settings, epochs=epochs)
        if not self.__sklearn_is_fitted__():
            first = Tracer(**settings.params()).fit(
                log, validation=validation, trained_on=trained_on, **reading
            )
            return self._adopt(first.fitted)
        with self._working():
            from goodfast.hardware import choose_device
            from goodfast.training.update import update

            settings.check()
            answers = log_reading_notes(self.read(log, **reading), describe=False)  # it may run from cron
            judged = None if validation is None else self.read(validation, **reading)
            most = None if epochs is None else settings.epochs
            # The default model predicts on the CPU, even where it trains on a GPU.
            device = str(choose_device(settings.device))
            current = self.fitted.with_run(
                device, settings.backend, settings.sampler, settings.sampling_steps
            )
            with single_threaded():  # torch may only now have been loaded
                fitted, outcome = update(current, answers, self.settings, most, judged, trained_on, force)
        self.update_ = asdict(outcome)
        return self._adopt(fitted)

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
        with self._working():
            write_predictions(answers, probability, self.fitted.catalogue.unknown_answers(answers), path)

    def evaluate(
        self,
        log: Any,
        *,
        all: bool = False,
        against: "Tracer | None" = None,
        steps_ahead: int = 1,
        trained_on: str | None = None,
        since: Any = None,
        by: str | None = None,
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
            since: score only the answers from this date or time on.
            by: "day" adds `days`, a list of each day's figures.

        Returns:
            The metrics by name. With `against`, also this model's `gain` in AUC, and a `verdict`.
        """
        if not isinstance(against, Tracer | None):
            raise ArgumentError("against takes a fitted tracer, such as KnowledgeTracer.load(folder) gives.")
        with self._working():
            other = None if against is None else (against.fitted, against.read(log, **reading))
            answers = self.read(log, **reading)
            return evaluate(self.fitted, answers, all, other, steps_ahead, trained_on, since=since, by=by)

    def states(self, log: Any, **reading: Any) -> np.ndarray:
        """[rows, width]: the backbone's state before each row's answer, in the log's order.

        It knows the row's question and the student's earlier answers. A skipped row's is NaN.
        """
        with self._working():
            from goodfast.inference.bulk.vectors import states

            return states(self.fitted, self.read(log, **reading))

    def question_vectors(self) -> pd.DataFrame:
        """The network's vector for each question that it knows, indexed by question_id."""
        with self._working():
            from goodfast.inference.bulk.vectors import question_vectors

            return question_vectors(self.fitted)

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
        with self._working():
            return predict_for_class(self.fitted, students, questions, concepts, timestamp)

    def class_mastery(self, log: Any, *, timestamp: Any = None, **reading: Any) -> pd.DataFrame:
        """Every student's mastery of each concept that they have attempted.

        Args:
            log: the students' answers.
            timestamp: the moment to which mastery has faded. By default it has not faded.

        Returns:
            The columns user_id and concept_id, then those of `Student.mastery_table`.
        """
        moment = parse_timestamp(timestamp, self.fitted.schema)
        with self._working():
            return class_mastery(self.fitted.catalogue, self.read(log, **reading), moment)

    def question_analysis(self, log: Any, **reading: Any) -> pd.DataFrame:
        """Judge each question that is answered in a log, from that log alone.

        Returns:
            The columns question_id, answers, correct_rate, difficulty (the log-odds that an average student
            gets it wrong), discrimination (the correlation of success with ability on the other questions)
            and suspect (whether its marks look like those of a wrong answer key).
        """
        with self._working():
            return question_analysis(self.read(log, **reading), self.fitted.vocabulary)

    def add_questions(self, table: Any, **reading: Any) -> Self:
        """Make questions known and recommendable, with no training. A retired one is offered again.

        Args:
            table: a DataFrame or a path, with the column question_id and, optionally, concept_id.

        Returns:
            This tracer. Its live students know the questions too.
        """
        questions = read_questions(
            table, self.fitted.schema, self.fitted.vocabulary.questions.names, **reading
        )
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
        with self._working():
            return read_log(
                log, schema=self.fitted.schema.with_options(self.settings.reading_options()), **reading
            )

    def forget(self, students: Any) -> int:
        """Remove students from the training record. The weights stay as they are.

        Args:
            students: one id, or several.

        Returns:
            How many of them the record held.
        """
        several = isinstance(students, Iterable) and not isinstance(students, str)
        before = self.fitted.record
        after = before.without(map(id_text, students if several else [students]))
        self._share(replace(self.fitted, record=after))
        return len(before) - len(after)

    def save(self, path: str | os.PathLike, *, overwrite: bool = False, record: bool = True) -> None:
        """Write the model as a folder of safetensors and JSON.

        Args:
            path: the folder, which must be new or empty unless `overwrite`.
            overwrite: replace a model that is there.
            record: if false, leave out the training record, and all that one student alone may have taught
                the model, as for one that is to be published.
        """
        checkpoint = packing.pack(self.fitted if record else _to_publish(self.fitted), self.settings)
        if not record:
            checkpoint.record = None
        if is_first_process():
            folder.save(path, checkpoint, overwrite)

    @classmethod
    @explaining_shortages()
    def load(cls, path: str | os.PathLike, *, backbone: Any = None, **params: Any) -> Self:
        """Open a saved model of this or any earlier release. No code from the folder runs.

        Args:
            path: the folder.
            backbone: your own class, or "package.module:Class", if the model was built on one.
            **params: parameters to use in place of the saved ones, such as `device`.

        Returns:
            A fitted tracer.
        """
        checkpoint = folder.read(path)
        predates_mastery = checkpoint.format_version == 1
        migrate(checkpoint)
        tracer = cls(**checkpoint.description["settings"])
        fitted = packing.unpack(checkpoint, backbone)
        if predates_mastery:
            fitted = _with_predicted_easiness(fitted)
        # `unpack` has checked this name. The one among the settings could name a module to import.
        backbone = backbone or fitted.plan.backbone_name
        return tracer.set_params(backbone=backbone, **params)._adopt(fitted)

    @classmethod
    def pretrained(cls, **params: Any) -> Self:
        """The default model as it ships, which predicts with no training log at all.

        It goes by each student's own history. The parameter `questions`, or `add_questions`, gives it
        questions to recommend, and `fit` replaces it with a model that has learned from your students.

        Args:
            **params: parameters of the tracer, such as `device`.

        Returns:
            A fitted tracer.
        """
        tracer = cls(**params)
        settings = tracer.settings
        settings.check()
        if settings.pretrained_weights() is None:
            raise ArgumentError("Only the default model, at its default size, ships with pretrained weights.")
        if settings.features:
            raise ArgumentError("features are learned from answers, so a model with no log cannot take them.")
        sizes = replace(EVERY_INPUT, window=settings.window)
        plan = settings.blueprint(sizes)
        network = {f"members.0.backbone.{name}": array for name, array in shipped_weights(plan.sizes).items()}
        model = NumpyModel(plan, plan.new_features(), network)
        marks_start = tracer.timestamps == "start"
        schema = Schema().with_options({"concept_separator": settings.concept_separator})
        tracer._adopt(Fitted(model, Vocabulary(), TrainingRecord(), marks_start, schema, [], 0))
        return tracer if settings.questions is None else tracer.add_questions(settings.questions)

    @property
    def fitted(self) -> Fitted:
        """The trained model. Raises `NotFittedError` before `fit` or `load`."""
        if not self.__sklearn_is_fitted__():
            raise errors.NotFittedError(
                "This KnowledgeTracer is not fitted yet. Call fit, or KnowledgeTracer.load."
            )
        return self.fitted_

    @property
    def sampling_steps_(self) -> int | None:
        """The DDIM steps in use, or None without GOOD."""
        return self.fitted.model.sampling_steps

    @property
    def history_(self) -> pd.DataFrame:
        """Each epoch's loss, validation AUC, validation loss and seconds."""
        return pd.DataFrame(self.fitted.curve)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, by name.

        Args:
            deep: also list each option that is set, under a name such as `backbone_options__heads`.
        """
        return self.settings.params(deep)

    def set_params(self, **params: Any) -> Self:
        """Change parameters, or single options under names such as `backbone_options__heads`.

        `device`, `backend`, `sampler` and `sampling_steps` apply at once, and the rest at the next `fit`.
        Students that already exist keep the model as it was. If a value is refused, nothing changes.

        Returns:
            This tracer.
        """
        settings = self.settings.with_params(params)
        settings.check_machine()
        if self.__sklearn_is_fitted__():
            self.fitted_ = _running(self.fitted_, settings)
        self.settings = settings
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "fitted_" in vars(self)

    @staticmethod
    def _refuse_y(y: None) -> None:
        if y is not None:
            raise ArgumentError("Pass no y: the answers are the log's column `correct`.")

    @contextmanager
    def _working(self) -> Iterator[None]:
        """What every method that may take long runs in."""
        with explaining_shortages(), bars_hidden(not self.settings.progress), single_threaded():
            yield

    def _predict(self, log: Any, reading: dict[str, Any]) -> tuple[Log, np.ndarray]:
        with self._working():
            answers = self.read(log, **reading)
            self.fitted.warn_of_unknown_questions(answers)
            return answers, probabilities(self.fitted, answers)

    def _enrol(self, student: Student) -> Student:
        self._students.add(student)
        return student

    def _adopt(self, fitted: Fitted) -> Self:
        """Change to another model. Students that exist keep the one that they have."""
        self.fitted_ = _running(fitted, self.settings)
        return self

    def _adopt_catalogue(self, catalogue: Catalogue) -> Self:
        return self._share(self.fitted.with_catalogue(catalogue))

    def _share(self, fitted: Fitted) -> Self:
        """Change to a model with the same weights, and take the live students along."""
        before, self.fitted_ = self.fitted, fitted
        for student in list(self._students):
            student.follow_catalogue(before, fitted)
        return self


@explaining_shortages()
def _running(fitted: Fitted, settings: Settings) -> Fitted:
    """The model on the device, and with the backend, that the settings ask for."""
    settings.check_machine()
    return fitted.with_run(settings.device, settings.backend, settings.sampler, settings.sampling_steps)


@explaining_shortages()
def _to_publish(fitted: Fitted) -> Fitted:
    """The model without the figures of its epochs or rows of its tables that may be one student's."""
    if fitted.record.answers and not fitted.record.lone:
        logger.warning(
            "An earlier release trained this model, and its tables give away the marks on any question that "
            "only one student answered. Train it again before you publish it."
        )
    if not fitted.plan.has_numpy_form:  # the default model keeps no such rows
        from goodfast.training.id_tables import without_lone_ids

        fitted = without_lone_ids(fitted)
    hidden = dict.fromkeys(("loss", "validation_auc", "validation_loss"))
    return replace(fitted, curve=[figures | hidden for figures in fitted.curve])


def _with_predicted_easiness(fitted: Fitted) -> Fitted:
    """Give a model that was saved without mastery's tables the easiness that its own predictions imply."""
    quick = fitted.with_run("cpu", "auto", "auto", 1)
    chance = Student(quick).predict(fitted.vocabulary.questions.names)
    return replace(fitted, mastery=mastery_from_predictions(fitted.vocabulary, chance))
