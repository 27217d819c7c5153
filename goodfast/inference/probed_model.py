"""Probes a model for leaks on a log, and refuses a trained one that has any."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from goodfast.batching.batch import Batch
from goodfast.data.answers import Answers
from goodfast.data.log import Log
from goodfast.errors import LeakError
from goodfast.fitted import Fitted
from goodfast.inference.bulk.predict import predict
from goodfast.inference.bulk.whole_log import predict_log
from goodfast.inference.probe_logs import ProbeLog, sample_of_students
from goodfast.leaks import LATER_ANSWERS, OTHER_SHAPE, OWN_ANSWER, Causality, Hidden, Leak, Probe, leaks_in
from goodfast.models.model import Model

TIMES = Hidden("its own or later times", "times", own=True, later=True)
LATER_QUESTIONS = Hidden("later questions", "questions", own=False, later=True)
FEATURES = Hidden("its own or later features", "features", own=True, later=True)


def require_causal_on(fitted: Fitted, log: Log) -> None:
    """Refuse a trained backbone of the user's that leaks on this log.

    A made-up log lacks much that a real one has, and training may find a leak that random weights hide.
    """
    if fitted.plan.own_backbone is None or not log.answered.any():
        return
    sample = log.select(sample_of_students(log))
    chance = predict_log(fitted, sample, np.ones(len(sample), bool))
    probe_log = ProbeLog.of_copies(fitted.encode(sample), chance, fitted.plan.sizes)
    # Fewer sampling steps cost less, and read the same states.
    model = fitted.module if fitted.sampling_steps is None else fitted.module.with_run(sampling_steps=1)
    if leaks := ProbedModel(model, probe_log).leaks_of_values():
        raise LeakError(
            f"On this log, the trained {Causality(fitted.plan.backbone_name, tuple(leaks))} Its scores would "
            "be too good to be true, so none is reported."
        )


class ProbedModel:
    """A model with one set of weights, and its states on the unchanged log."""

    def __init__(self, model: Model, log: ProbeLog) -> None:
        self.model, self.log = model, log
        self.before = self._states(log.answers)
        self.finite = bool(np.isfinite(self.before).all())

    def _states(self, answers: Answers) -> np.ndarray:
        def read(batch: Batch) -> Tensor:
            prediction = self.model.members[0](batch)
            return torch.cat([prediction.head_input, prediction.logits[:, None]], 1).float()

        return predict(read, self.model.dataset(answers, np.ones(len(answers), bool))).cpu().numpy()

    def _moves(self, after: np.ndarray, rows: np.ndarray) -> np.ndarray:
        # The logit is in other units than the state.
        parts, change = [np.s_[:, :-1], np.s_[:, -1:]], np.abs(after - self.before[rows])
        return np.maximum(*(change[p].max(1) / (np.abs(self.before[p]).max() + 1e-30) for p in parts))

    def _influence(self, changes: Mapping[str, np.ndarray], watched: np.ndarray) -> np.ndarray:
        return self._moves(self._states(self.log.changed(changes))[watched], watched)

    def leaks_of_values(self) -> list[Leak]:
        """Leaks that show when values change and shapes do not."""
        log = self.log
        tests = [OWN_ANSWER, LATER_ANSWERS, TIMES, LATER_QUESTIONS, FEATURES]
        probe = Probe(self._influence, log.answers.student, log.step, [log.tested])
        return probe.leaks([test for test in tests if log.has(test.kind)], "chance, even in evaluation mode")

    def leaks_of_shapes(self) -> list[Leak]:
        """Leaks that show when a student is alone, and so unpadded, or when a history ends sooner."""
        answers, step = self.log.answers, self.log.step
        lengths = np.bincount(answers.student)
        students = np.sort(np.argsort(lengths)[[0, len(lengths) // 4, len(lengths) // 2]])
        after = np.concatenate([self._states(answers[answers.student == s]) for s in students])
        rows = np.isin(answers.student, students)
        if leaks := leaks_in("padding", self._moves(after, rows), step[rows], OTHER_SHAPE):
            return leaks
        rows = step <= self.log.tested
        moves = self._moves(self._states(answers[rows]), rows)
        return leaks_in("how many steps follow", moves, step[rows], OTHER_SHAPE)
