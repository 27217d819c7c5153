"""The tracer: train on a log, predict, save and load. Users know it as `KnowledgeTracer`."""

import os
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import pandas as pd

from goodfast.checkpoint import folder, packing
from goodfast.checkpoint.fitted import Fitted
from goodfast.checkpoint.migrations import migrate
from goodfast.data.log import Log
from goodfast.errors import ArgumentError, NotFittedError, explaining_memory, require_choice
from goodfast.hardware import choose_device
from goodfast.inference.evaluate import evaluate, probabilities
from goodfast.io.alike import read_alike
from goodfast.io.read import read_log
from goodfast.io.summary import log_reading_notes
from goodfast.io.write import check_output, prediction_table
from goodfast.settings import Settings
from goodfast.student import Student, predict_for_class
from goodfast.training import distributed
from goodfast.training.callbacks import Callback, checked_callbacks
from goodfast.training.fit import fit
from goodfast.training.resume import SavedRun
from goodfast.training.update import fit_further

OPTION_GROUPS = ("backbone_options", "plugin_options")


@dataclass(eq=False, repr=False)
class Tracer(Settings):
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
        **reading: Any,
    ) -> Self:
        """Train, stopping on held-out students. With `out`, save there after every epoch."""
        self.check()
        choose_device(self.device)
        callbacks = checked_callbacks(callbacks)
        self._refuse_y(y)
        if resume and out is None:
            raise ArgumentError("resume needs out, the folder of the run to go on with.")
        saved = None
        if out is not None:
            check_output(out, [log, validation])
            saved = SavedRun(out, self, resume, overwrite)
        reading = self.reading_options() | reading
        answers = log_reading_notes(read_log(log, **reading))
        if answers.concept_separator is not None:
            reading["concept_separator"] = answers.concept_separator
        held_out = None if validation is None else read_alike(validation, reading, {})
        return self._adopt(fit(answers, self, reading, saved, held_out, callbacks))

    @explaining_memory()
    def partial_fit(self, log: Any, *, epochs: int | None = None, **reading: Any) -> Self:
        """Go on training with the answers in `log` that are new. It holds each student's whole history."""
        settings = copy(self)
        settings.epochs = self.epochs if epochs is None else epochs
        if not self.__sklearn_is_fitted__():
            return self._adopt(settings.fit(log, **reading).fitted)
        settings.check()
        return self._adopt(
            fit_further(self.fitted, log_reading_notes(self.read(log, **reading)), self, epochs)
        )

    def predict_proba(self, log: Any, **reading: Any) -> np.ndarray:
        """The chance of a right answer for each row of the log, in its order; NaN for a skipped row."""
        answers = self.read(log, **reading)
        probability = np.append(probabilities(self.fitted, answers).numpy(), np.nan)
        return probability[answers.answer_of_row]

    def predict_table(self, log: Any, **reading: Any) -> pd.DataFrame:
        """`predict_proba`, beside each row's user_id, question_id and correct."""
        answers = self.read(log, **reading)
        return prediction_table(answers, probabilities(self.fitted, answers).numpy())

    def evaluate(
        self,
        log: Any,
        *,
        all: bool = False,
        against: "Tracer | None" = None,
        steps_ahead: int = 1,
        **reading: Any,
    ) -> dict[str, Any]:
        """Score the answers in `log` that the model was not trained on.

        Args:
            all: score the answers that it was trained on too.
            against: another fitted tracer. Both are scored on the answers that neither was trained on.
            steps_ahead: predict each answer with the `steps_ahead - 1` answers before it hidden.

        Returns:
            The metrics by name. With `against`, also this model's `gain` in AUC, and a `verdict`.
        """
        if not isinstance(against, Tracer | None):
            raise ArgumentError("against takes a fitted tracer, such as KnowledgeTracer.load(folder) gives.")
        other = None if against is None else (against.fitted, against.read(log, **reading))
        return evaluate(self.fitted, self.read(log, **reading), all, other, steps_ahead)

    def student(self, history: Any = None, **reading: Any) -> Student:
        """A live student, who starts from one student's rows, or from nothing."""
        empty = history is None or (isinstance(history, pd.DataFrame | Log | list) and len(history) == 0)
        return Student(self.fitted, None if empty else self.read(history, **reading))

    def load_student(self, saved: dict[str, Any] | str | os.PathLike) -> Student:
        """A student from `Student.state`, or from the file that `Student.save` wrote."""
        return Student.restore(self.fitted, saved)

    def predict_class(
        self,
        students: Sequence[Student],
        questions: Iterable[Any],
        concepts: Any = None,
        timestamp: Any = None,
    ) -> np.ndarray:
        """[students, questions]: `Student.predict` for a whole class, in few passes."""
        return predict_for_class(self.fitted, students, questions, concepts, timestamp)

    def read(self, log: Any, **reading: Any) -> Log:
        """Read a log as the training log was read. Options that fitted only that file are let go."""
        return read_alike(log, self.fitted.reading | self.reading_options(), reading)

    def save(self, path: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Write a folder of safetensors and JSON. It must be new or empty, unless `overwrite`."""
        checkpoint = packing.pack(self.fitted, self)
        if distributed.rank() == 0:
            folder.claim(path, overwrite)
            folder.write(path, checkpoint)

    @classmethod
    def load(cls, path: str | os.PathLike, *, backbone: Any = None, **params: Any) -> Self:
        """Open a saved model, running no code from it. `params` override the saved ones, as `device` may."""
        checkpoint = migrate(folder.read(path))
        tracer = cls(**checkpoint.description["settings"])
        fitted = packing.unpack(checkpoint, backbone)
        # `unpack` has checked this name. The one among the settings could name a module to import.
        backbone = backbone or fitted.model.plan.backbone_name
        return tracer.set_params(backbone=backbone, **params)._adopt(fitted)

    @property
    def fitted(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("This KnowledgeTracer is not fitted yet. Call fit, or KnowledgeTracer.load.")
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

    def __sklearn_is_fitted__(self) -> bool:
        return "fitted_" in vars(self)
