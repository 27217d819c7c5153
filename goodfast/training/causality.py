"""Finds out whether a backbone's state depends on anything that it must not see."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from goodfast.batching.batch import Batch
from goodfast.data.answers import Answers
from goodfast.data.log import Log
from goodfast.data.sizes import ExtraFeature, Sizes
from goodfast.errors import ArgumentError, LeakError, TrainingError
from goodfast.fitted import Fitted
from goodfast.hardware import choose_device, seeded
from goodfast.inference.bulk.predict import predict
from goodfast.inference.bulk.whole_log import predict_log
from goodfast.leaks import LATER_ANSWERS, OTHER_SHAPE, OWN_ANSWER, Causality, Hidden, Leak, Probe, leaks_in
from goodfast.models import registry
from goodfast.models.base import Plugin
from goodfast.models.blueprint import Blueprint
from goodfast.models.model import Model
from goodfast.nn.embeddings import Embedded
from goodfast.settings import Settings
from goodfast.training.function_causality import check_function
from goodfast.training.probe_logs import ProbeLog, made_up_vocabulary, sample_of_students

logger = logging.getLogger("goodfast")
SHARPENING = 3.0  # weights this much larger saturate softmaxes and gates, where some leaks hide
TIMES = Hidden("its own or later times", "times", own=True, later=True)
LATER_QUESTIONS = Hidden("later questions", "questions", own=False, later=True)
FEATURES = Hidden("its own or later features", "features", own=True, later=True)

_passed: list[Blueprint] = []


def check_causality(
    backbone: Any,
    *example: Any,
    answers: int | None = None,
    mask: Tensor | None = None,
    window: int = 100,
    device: str = "auto",
    sizes: Sizes | None = None,
    **options: Any,
) -> Causality:
    """Find out whether the state that predicts a step depends on that step's answer, or on anything later.

    Args:
        backbone: a name or a class, as `KnowledgeTracer` takes it, which is probed with random weights on
            a made-up log. Or any function or module, if an `example` follows.
        example: the function's arguments, for a batch of B sequences of L steps. It must return
            [B, L, ...], or a tuple that starts with that, in which step t predicts answer t.
        answers: the place of the answers among those arguments, from 0. It is needed only if several
            of them hold nothing but 0 and 1.
        mask: [B, L], true on the example's real steps. By default, those whose answer is not negative.
        window, device, options: for a name or a class, its window, its device and its own options.
        sizes: for a backbone that needs extra inputs, sizes that list them. Their window is used.

    Returns:
        A result that is true if no leak was found, and whose `leaks` list what was.
    """
    is_function = callable(backbone) and not isinstance(backbone, type)
    if is_function != bool(example) or (is_function and options):
        raise ArgumentError(
            "Pass a function or a module with an example batch, as in check_causality(model, questions, "
            "responses), or a backbone's name or class with its options."
        )
    if is_function:
        return check_function(backbone, example, answers, mask)
    settings = Settings(backbone, window=window, backbone_options=options)
    settings.check()
    # Unless the backbone asks for particular extra inputs, it is given one of each kind.
    kinds = {"number": ExtraFeature(), "category": ExtraFeature(codes=4), "mode": ExtraFeature(True, 3)}
    extras = kinds if registry.backbone_type(backbone).reads_extras else {}
    plan = settings.blueprint(sizes or Sizes(1, 1, 1, window, True, True, True, extras))
    return _check(sized_for_the_probe(plan), choose_device(device))


def require_causal(plan: Blueprint, device: torch.device) -> None:
    """Refuse a backbone of the user's that leaks. Each is probed once in a process."""
    if registry.is_ours(plan.backbone) or (plan := sized_for_the_probe(plan)) in _passed:
        return
    if not (result := _check(plan, device)):
        raise LeakError(f"{result} Its scores would be too good to be true, so it is not trained.")
    logger.info(str(result))
    _passed.append(plan)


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
    if leaks := _ProbedModel(model, probe_log).leaks_of_values():
        raise LeakError(
            f"On this log, the trained {Causality(fitted.plan.backbone_name, tuple(leaks))} Its scores would "
            "be too good to be true, so none is reported."
        )


class _RevealingGate(Plugin):
    """A gate that gives the answer away, as a learned one may. It must reach later steps only."""

    def gate(self, batch: Batch, embedded: Embedded) -> tuple[Tensor | None, Tensor | float]:
        return 0.5 + 0.5 * batch.steps.correct[:, None], 0.0


def sized_for_the_probe(plan: Blueprint) -> Blueprint:
    """The backbone with its own head, sized for the made-up log."""
    questions, sets, concepts = made_up_vocabulary().modelled
    sizes = replace(plan.sizes, questions=questions, concept_sets=sets, concepts=concepts)
    return replace(
        plan, plugin_name="none", own_plugin=_RevealingGate, plugin_options={}, members=1, sizes=sizes
    )


class _ProbedModel:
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


def model_for(plan: Blueprint, log: ProbeLog, device: torch.device) -> Model:
    """A new model in evaluation mode, whose features have learned this made-up log."""
    model = Model(plan).to(device).eval()
    model.features.learn(log.answers, np.ones(len(log.answers), bool))
    return model


def noise_for(model: Model) -> Iterator[tuple[Tensor, Tensor]]:
    """Each weight, and noise to add to it, so that a layer that starts at zero hides nothing."""
    for weight in model.parameters():
        if weight.is_floating_point() and weight.numel():
            size = 0.7 * weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.2
            yield weight, size * torch.randn_like(weight)


def _check(plan: Blueprint, device: torch.device) -> Causality:
    with seeded(0, device), torch.no_grad():
        log = ProbeLog.made_up(plan.sizes)
        return Causality(plan.backbone_name, tuple(_leaks(model_for(plan, log, device), log)))


def _leaks(model: Model, log: ProbeLog) -> list[Leak]:
    weights = [(weight, weight.clone(), noise) for weight, noise in noise_for(model)]

    def with_weights(scale: float, noisy: bool = True) -> _ProbedModel:
        for weight, start, noise in weights:
            weight.copy_(scale * (start + noise if noisy else start))
        return _ProbedModel(model, log)

    # Noise may push a weight that must stay positive below zero.
    if not (probed := with_weights(1.0)).finite and not (probed := with_weights(1.0, noisy=False)).finite:
        raise TrainingError(
            f"{model.plan.backbone_name} gives states that are not finite. A softmax over a row in which "
            "every key is masked, as at the first step of strict attention, is the usual cause."
        )
    if leaks := probed.leaks_of_values() or probed.leaks_of_shapes():
        return leaks
    return sharp.leaks_of_values() if (sharp := with_weights(SHARPENING)).finite else []
