"""Finds out whether a backbone's state depends on anything that it must not see."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from goodfast.batching.batch import Batch
from goodfast.data.answers import Answers
from goodfast.data.extras import Extras
from goodfast.data.sizes import ExtraFeature, Sizes
from goodfast.data.vocabulary import Vocabulary
from goodfast.errors import ArgumentError, LeakError, TrainingError
from goodfast.hardware import choose_device, seeded
from goodfast.inference.bulk.predict import predict
from goodfast.models import registry
from goodfast.models.base import Plugin
from goodfast.models.blueprint import Blueprint
from goodfast.models.model import Model
from goodfast.nn.embeddings import Embedded
from goodfast.settings import Settings
from goodfast.training.function_causality import check_function
from goodfast.training.leaks import OTHER_SHAPE, SAME_SHAPE, Causality, Leak, leaks_in

logger = logging.getLogger("goodfast")
QUESTIONS, CONCEPTS = 40, 7
STUDENTS = 64  # the fewest in the made-up log; each is probed at one step
MOST_STEPS = 128  # that are probed; a longer window gets its first 64 steps and an even sample of the rest
SHARPENING = 3.0  # weights this much larger saturate softmaxes and gates, where some leaks hide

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
    return _check(_sized_for_the_probe(plan), choose_device(device))


def require_causal(plan: Blueprint, device: torch.device) -> None:
    """Refuse a backbone of the user's that leaks. Each is probed once in a process."""
    if registry.is_ours(plan.backbone) or (plan := _sized_for_the_probe(plan)) in _passed:
        return
    if not (result := _check(plan, device)):
        raise LeakError(f"{result} Its scores would be too good to be true, so it is not trained.")
    logger.info(str(result))
    _passed.append(plan)


def _vocabulary(number_names: tuple[str, ...] = ()) -> Vocabulary:
    questions = [f"q{q}" for q in range(QUESTIONS)]
    sets = [tuple(sorted({f"c{q % CONCEPTS}", f"c{q % 3}"})) for q in range(QUESTIONS)]
    vocabulary, question, concept_set = Vocabulary().encode_names(questions, sets)
    usual = np.zeros(QUESTIONS + 1, np.int32)
    usual[question] = concept_set
    numbers = np.random.default_rng(0).normal(size=(len(usual), len(number_names))).astype(np.float32)
    return replace(vocabulary, usual_set=usual, extras=Extras({}, number_names, numbers)).all_modelled()


class _RevealingGate(Plugin):
    """A gate that gives the answer away, as a learned one may. It must reach later steps only."""

    def gate(self, batch: Batch, embedded: Embedded) -> tuple[Tensor | None, Tensor | float]:
        return 0.5 + 0.5 * batch.steps.correct[:, None], 0.0


def _sized_for_the_probe(plan: Blueprint) -> Blueprint:
    """The backbone with its own head, sized for the probe."""
    questions, sets, concepts = _vocabulary().modelled
    sizes = replace(plan.sizes, questions=questions, concept_sets=sets, concepts=concepts)
    return replace(
        plan, plugin_name="none", own_plugin=_RevealingGate, plugin_options={}, members=1, sizes=sizes
    )


class _Probe:
    """A made-up log in which each student has one step under test, so that a pass tests every step."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes, self.rng, window, half = sizes, np.random.default_rng(0), sizes.window, MOST_STEPS // 2
        later = np.linspace(min(half, window - 1), window - 1, half).round().astype(int)
        steps = np.union1d(np.arange(min(window, half)), later)
        tested = np.resize(steps, max(len(steps), STUDENTS))
        length = np.minimum(tested + self.rng.integers(2, 12, len(tested)), window)
        length[::8] = window
        student = np.repeat(np.arange(len(length), dtype=np.int32), length)
        self.answers, self.other = self._draw(student), self._draw(student)
        self.step, self.tested = self.answers.position, tested[student]

    def _draw(self, student: np.ndarray) -> Answers:
        rng, rows, vocabulary = self.rng, len(student), _vocabulary(self.sizes.question_features)
        question = rng.integers(1, QUESTIONS + 1, rows, dtype=np.int32)
        timestamp = np.round(10 ** rng.uniform(3, 9, rows)).cumsum()
        elapsed = np.round(10 ** rng.uniform(3, 5.5, rows)).astype(np.float32)
        codes = student, question, vocabulary.usual_set[question], rng.integers(2, size=rows, dtype=np.int8)
        extra = np.empty((rows, len(self.sizes.features)), np.float32)
        for values, each in zip(extra.T, self.sizes.features.values(), strict=True):
            # A number stays at or above its centre, since a backbone may take the logarithm of a count.
            numbers = each.centre + each.spread * rng.integers(4, size=rows)
            values[:] = rng.integers(each.codes, size=rows) if each.codes else numbers
        return Answers(vocabulary, *codes, timestamp, elapsed, False, extra=extra)

    def with_other_features(self, rows: np.ndarray, own_rows: np.ndarray) -> Answers:
        """The log with other features in `rows`, and also in `own_rows` for those that follow an answer."""
        follows = np.array([not each.known_before for each in self.sizes.features.values()], bool)
        assert self.answers.extra is not None and self.other.extra is not None
        changes = rows[:, None] | (own_rows[:, None] & follows)
        return replace(self.answers, extra=np.where(changes, self.other.extra, self.answers.extra))

    def changed(self, rows: np.ndarray, *columns: str) -> Answers:
        """The log with other values in these rows of these columns."""
        old, new = self.answers, vars(self.other) | {"correct": 1 - self.answers.correct}
        assert old.timestamp is not None
        # A long break before a step may reach it, so the step under test moves by its response time alone.
        slower = new["elapsed_ms"] - old.elapsed_ms
        delay = np.where(self.step == self.tested, slower, np.diff(new["timestamp"], prepend=0))
        # Delays add up, so that a student's later answers stay later.
        total = np.cumsum(delay * rows)
        new["timestamp"] = old.timestamp + total - (total - delay * rows)[self.step == 0][old.student]
        values: dict[str, Any] = {name: np.where(rows, new[name], getattr(old, name)) for name in columns}
        return replace(old, **values)


class _ProbedModel:
    """A model with one set of weights, and its states on the probe's unchanged log."""

    def __init__(self, model: Model, probe: _Probe) -> None:
        self.model, self.probe = model, probe
        self.before = self.states(probe.answers)
        self.finite = bool(np.isfinite(self.before).all())

    def states(self, answers: Answers) -> np.ndarray:
        def read(batch: Batch) -> Tensor:
            prediction = self.model.members[0](batch)
            return torch.cat([prediction.head_input, prediction.logits[:, None]], 1).float()

        return predict(read, self.model.dataset(answers, np.ones(len(answers), bool))).cpu().numpy()

    def _compare(self, source: str, after: np.ndarray, rows: np.ndarray, tolerance: float) -> list[Leak]:
        before = self.before[rows]
        # The logit is in other units than the state.
        parts = [np.s_[:, :-1], np.s_[:, -1:]]
        moves = [np.abs(after[p] - before[p]).max(1) / (np.abs(self.before[p]).max() + 1e-30) for p in parts]
        return leaks_in(source, np.maximum(*moves), self.probe.step[rows], tolerance)

    def _changing(self, source: str, rows: np.ndarray, watched: np.ndarray, *columns: str) -> list[Leak]:
        after = self.states(self.probe.changed(rows, *columns))
        return self._compare(source, after[watched], watched, SAME_SHAPE)

    def _changing_features(
        self, source: str, rows: np.ndarray, own_rows: np.ndarray, watched: np.ndarray
    ) -> list[Leak]:
        if not self.probe.sizes.features:
            return []
        after = self.states(self.probe.with_other_features(rows, own_rows))
        return self._compare(source, after[watched], watched, SAME_SHAPE)

    def leaks_of_values(self) -> list[Leak]:
        """Leaks that show when values change and shapes do not."""
        step, tested, odd = self.probe.step, self.probe.tested, self.probe.answers.student % 2 == 1
        questions, times = ("question", "concept_set"), ("timestamp", "elapsed_ms")
        # Either of these two would make every later test fail too, under the wrong name.
        if leaks := self._changing("chance, even in evaluation mode", odd, odd | ~odd):
            return leaks
        if leaks := self._changing("other students", odd, ~odd, "correct", *questions, *times):
            return leaks
        return [
            *self._changing("its own answer", step == tested, step == tested, "correct"),
            *self._changing("later answers", step > tested, step <= tested, "correct"),
            *self._changing("its own or later times", step >= tested, step <= tested, *times),
            *self._changing("later questions", step > tested, step <= tested, *questions),
            *self._changing_features(
                "its own or later features", step > tested, step == tested, step <= tested
            ),
            *self._changing_features("other students' features", odd, odd, ~odd),
        ]

    def leaks_of_shapes(self) -> list[Leak]:
        """Leaks that show when a student is alone, and so unpadded, or when a history ends sooner."""
        answers = self.probe.answers
        lengths = np.bincount(answers.student)
        students = np.sort(np.argsort(lengths)[[0, len(lengths) // 4, len(lengths) // 2]])
        after = np.concatenate([self.states(answers[answers.student == s]) for s in students])
        if leaks := self._compare("padding", after, np.isin(answers.student, students), OTHER_SHAPE):
            return leaks
        rows = self.probe.step <= self.probe.tested
        return self._compare("how many steps follow", self.states(answers[rows]), rows, OTHER_SHAPE)


def _check(plan: Blueprint, device: torch.device) -> Causality:
    with seeded(0, device), torch.no_grad():
        probe, model = _Probe(plan.sizes), Model(plan).to(device).eval()
        model.features.learn(probe.answers, np.ones(len(probe.answers), bool))
        return Causality(plan.backbone_name, tuple(_leaks(model, probe)))


def _leaks(model: Model, probe: _Probe) -> list[Leak]:
    weights = [w for w in model.parameters() if w.is_floating_point() and w.numel()]
    built = [w.clone() for w in weights]
    # Noise is added, not multiplied, so that a layer that starts at zero cannot hide what passes through it.
    noise = [torch.randn_like(w) * (0.7 * w[0].numel() ** -0.5 if w.ndim > 1 else 0.2) for w in weights]

    def with_weights(scale: float, noisy: bool = True) -> _ProbedModel:
        for weight, start, shift in zip(weights, built, noise, strict=True):
            weight.copy_(scale * (start + shift if noisy else start))
        return _ProbedModel(model, probe)

    # Noise may push a weight that must stay positive below zero.
    if not (probed := with_weights(1.0)).finite and not (probed := with_weights(1.0, noisy=False)).finite:
        raise TrainingError(
            f"{model.plan.backbone_name} gives states that are not finite. A softmax over a row in which "
            "every key is masked, as at the first step of strict attention, is the usual cause."
        )
    if leaks := probed.leaks_of_values() or probed.leaks_of_shapes():
        return leaks
    return sharp.leaks_of_values() if (sharp := with_weights(SHARPENING)).finite else []
