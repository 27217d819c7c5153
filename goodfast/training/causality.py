"""Finds out whether a backbone's state depends on anything that it must not see."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from goodfast.batching.batch import Batch
from goodfast.data.sizes import ExtraFeature, Sizes
from goodfast.errors import ArgumentError, LeakError, TrainingError
from goodfast.hardware import choose_device, seeded
from goodfast.inference.probe_logs import ProbeLog, made_up_vocabulary
from goodfast.inference.probed_model import ProbedModel
from goodfast.leaks import Causality, Leak
from goodfast.models import registry
from goodfast.models.base import Plugin
from goodfast.models.blueprint import Blueprint
from goodfast.models.model import Model
from goodfast.nn.embeddings import Embedded
from goodfast.settings import Settings
from goodfast.training.function_causality import check_function

logger = logging.getLogger("goodfast")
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
    return _check(sized_for_the_probe(plan), choose_device(device))


def require_causal(plan: Blueprint, device: torch.device) -> None:
    """Refuse a backbone of the user's that leaks. Each is probed once in a process."""
    if registry.is_ours(plan.backbone) or (plan := sized_for_the_probe(plan)) in _passed:
        return
    if not (result := _check(plan, device)):
        raise LeakError(f"{result} Its scores would be too good to be true, so it is not trained.")
    logger.info(str(result))
    _passed.append(plan)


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

    def with_weights(scale: float, noisy: bool = True) -> ProbedModel:
        for weight, start, noise in weights:
            weight.copy_(scale * (start + noise if noisy else start))
        return ProbedModel(model, log)

    # Noise may push a weight that must stay positive below zero.
    if not (probed := with_weights(1.0)).finite and not (probed := with_weights(1.0, noisy=False)).finite:
        raise TrainingError(
            f"{model.plan.backbone_name} gives states that are not finite. A softmax over a row in which "
            "every key is masked, as at the first step of strict attention, is the usual cause."
        )
    if leaks := probed.leaks_of_values() or probed.leaks_of_shapes():
        return leaks
    return sharp.leaks_of_values() if (sharp := with_weights(SHARPENING)).finite else []
