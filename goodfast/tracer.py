"""The tracer: train on a log, update, save and load. Users know it as `KnowledgeTracer`."""

import logging
import os
from collections.abc import Iterable
from contextlib import ExitStack, closing
from copy import copy
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import pandas as pd

from goodfast.checkpoint import folder, packing
from goodfast.checkpoint.migrations import migrate
from goodfast.data.schema import Schema
from goodfast.data.single_values import id_text
from goodfast.data.sizes import Sizes
from goodfast.data.vocabulary import Vocabulary
from goodfast.errors import ArgumentError, explaining_memory, require_choice
from goodfast.fitted import Fitted
from goodfast.hardware import choose_device
from goodfast.io.read import read_log
from goodfast.io.summary import log_reading_notes
from goodfast.io.write import check_output
from goodfast.predictor import Predictor
from goodfast.progress import bars_hidden
from goodfast.record.record import TrainingRecord
from goodfast.student import Student
from goodfast.teaching.fit import mastery_from_predictions
from goodfast.training import distributed
from goodfast.training.callbacks import Callback, checked_callbacks
from goodfast.training.fit import fit, new_model
from goodfast.training.resume import SavedRun
from goodfast.training.update import update

logger = logging.getLogger("goodfast")
OPTION_GROUPS = ("backbone_options", "plugin_options")
EXTRA_INPUTS = ("features", "known_before", "questions")


@dataclass(eq=False, repr=False)
class Tracer(Predictor):
    """All of `KnowledgeTracer` that does not need scikit-learn.

    A `log` is a DataFrame, a path or a `Log`, and `**reading` stands for `read_log`'s options.
    """

    @explaining_memory()
    def fit(
        self,
        log: Any,
        y: None = None,
        *,
        validation: Any = None,
        callbacks: Iterable[Callback] | None = None,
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
        settings = copy(self)
        vars(settings).update({name: reading.pop(name) for name in EXTRA_INPUTS if name in reading})
        settings.check()
        device, callbacks = choose_device(self.device), checked_callbacks(callbacks)
        self._refuse_y(y)
        if resume and out is None:
            raise ArgumentError("resume needs out, the folder of the run to go on with.")
        with ExitStack() as stack:
            stack.enter_context(bars_hidden(not self.progress))
            saved = None
            if out is not None:
                check_output(out, [log, validation, settings.questions])
                saved = stack.enter_context(closing(SavedRun(out, settings, resume, overwrite)))
            answers = log_reading_notes(read_log(log, **settings.reading_options() | reading)).for_training()
            held_out = None if validation is None else read_log(validation, schema=answers.schema)
            logger.info(f"Training on the device {device}.")
            self._adopt(fit(answers, settings, saved, held_out, callbacks, trained_on))
        vars(self).pop("update_", None)
        return self

    @explaining_memory()
    def partial_fit(
        self,
        log: Any,
        *,
        epochs: int | None = None,
        validation: Any = None,
        trained_on: str | None = None,
        force: bool = False,
        **reading: Any,
    ) -> Self:
        """Update the model with the answers in `log` that are new to it, if that makes it better.

        The update is accepted whole or not at all, and `update_` then says which and why. A tracer that
        is not fitted yet is simply fitted.

        Args:
            log: the new answers. Earlier answers of the same students serve as their history.
            epochs: the most epochs, in place of the parameter of that name.
            validation: a log to judge the update on, in place of students held out of `log`.
            trained_on: as for `evaluate`.
            force: train on every new answer, and accept the result without judging it.

        Returns:
            This tracer. Students made before the call keep the earlier model.
        """
        settings = copy(self)
        settings.epochs = self.epochs if epochs is None else epochs
        if not self.__sklearn_is_fitted__():
            settings.fit(log, validation=validation, trained_on=trained_on, **reading)
            return self._adopt(settings.fitted)
        settings.check()
        with bars_hidden(not self.progress):
            answers = log_reading_notes(self.read(log, **reading))
            judged = None if validation is None else self.read(validation, **reading)
            most = None if epochs is None else settings.epochs
            fitted, outcome = update(self.fitted, answers, self, most, judged, trained_on, force)
        self.update_ = asdict(outcome)
        return self._adopt(fitted)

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
        self.fitted_ = replace(self.fitted, record=after)
        return len(before) - len(after)

    def save(self, path: str | os.PathLike, *, overwrite: bool = False, record: bool = True) -> None:
        """Write the model as a folder of safetensors and JSON.

        Args:
            path: the folder, which must be new or empty unless `overwrite`.
            overwrite: replace a model that is there.
            record: if false, leave out the training record, as for a model that is to be published.
        """
        checkpoint = packing.pack(self.fitted, self)
        if not record:
            checkpoint.record = None
        if distributed.rank() == 0:
            folder.save(path, checkpoint, overwrite)

    @classmethod
    @explaining_memory()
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
        backbone = backbone or fitted.model.plan.backbone_name
        return tracer.set_params(backbone=backbone, **params)._adopt(fitted)

    @classmethod
    def pretrained(cls, **params: Any) -> Self:
        """The default model as it ships, which predicts with no training log at all.

        It knows no question, so it goes by each student's own history. `add_questions` gives it questions to
        recommend, and `fit` replaces it with a model that has learned from your students.

        Args:
            **params: parameters of the tracer, such as `device`.

        Returns:
            A fitted tracer.
        """
        tracer = cls(**params)
        tracer.check()
        if tracer.pretrained_weights() is None:
            raise ArgumentError("Only the default model, at its default size, ships with pretrained weights.")
        sizes = Sizes(1, 1, 1, tracer.window, has_timestamps=True, has_elapsed=True)
        model = new_model(tracer, sizes).eval().requires_grad_(False)
        marks_start = tracer.timestamps == "start"
        return tracer._adopt(Fitted(model, Vocabulary(), TrainingRecord(), marks_start, Schema(), [], 0))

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
        params = {field.name: getattr(self, field.name) for field in fields(self)}
        for group in OPTION_GROUPS if deep else ():
            params |= {f"{group}__{name}": value for name, value in (params[group] or {}).items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change parameters, or single options under names such as `backbone_options__heads`.

        `device`, `backend`, `sampler` and `sampling_steps` apply at once, and the rest at the next `fit`.
        Students that already exist keep the model as it was. If a value is refused, nothing changes.

        Returns:
            This tracer.
        """
        changed = copy(self)
        for name in sorted(params):  # a whole group sorts before its single options
            group, nested, option = name.partition("__")
            require_choice("parameter", group, OPTION_GROUPS if nested else self.get_params(deep=False))
            value = {**(getattr(changed, group) or {}), option: params[name]} if nested else params[name]
            setattr(changed, group, value)
        changed.check_machine()
        if self.__sklearn_is_fitted__():
            changed._adopt(self.fitted_)
        vars(self).update(vars(changed))
        return self

    @staticmethod
    def _refuse_y(y: None) -> None:
        if y is not None:
            raise ArgumentError("Pass no y: the answers are the log's column `correct`.")

    def _adopt(self, fitted: Fitted) -> Self:
        self.check_machine()
        device = choose_device(self.device)
        self.fitted_ = fitted.with_run(device, self.backend, self.sampler, self.sampling_steps)
        return self


def _with_predicted_easiness(fitted: Fitted) -> Fitted:
    """Give a model that was saved without mastery's tables the easiness that its own predictions imply."""
    quick = fitted.with_run(fitted.model.device, "auto", "auto", 1)
    chance = Student(quick).predict(fitted.vocabulary.questions.names)
    return replace(fitted, mastery=mastery_from_predictions(fitted.vocabulary, chance))
