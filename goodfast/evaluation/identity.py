"""Tells whether a kept run belongs to a model: by its settings and, for a user's own, by what it computes."""

import inspect
import os
import sys
from dataclasses import asdict, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch

from goodfast.batching.batch import Batch
from goodfast.checkpoint.packing import MACHINE_SETTINGS
from goodfast.data.sizes import Sizes
from goodfast.hardware import choose_device, seeded
from goodfast.inference.probe_logs import ProbeLog
from goodfast.settings import Settings
from goodfast.training.causality import model_for, noise_for, sized_for_the_probe

WINDOWS_APART = 8  # every eighth window of the made-up log is a full one


def spelled_out(settings: Settings) -> list[Any]:
    """All in the settings that decides an outcome. It spells out defaults, in case one changes."""
    plan = settings.blueprint(Sizes(1, 1, 1, settings.window))
    given = {name: _by_contents(v) for name, v in settings.params().items() if name not in MACHINE_SETTINGS}
    options = {"backbone_options": plan.backbone_options, "plugin_options": plan.plugin_options}
    names = {"backbone": plan.backbone_name, "plugin": plan.plugin_name}
    return [
        given | options | names,
        asdict(settings.recipe()),
        plan.own_backbone and _code(plan.own_backbone),
    ]


def _by_contents(value: Any) -> Any:
    """A hash of the file that `value` names, such as a table of questions. Any other value stays as it is."""
    if not isinstance(value, str | os.PathLike):
        return value
    file = Path(os.path.expanduser(value))  # noqa: PTH111 (Path's own method raises on a separator like "~~")
    return sha256(file.read_bytes()).hexdigest() if file.is_file() else value


def _code(backbone: type) -> str:
    """A hash of the file that defines a user's backbone, and of the plain settings that its methods name."""
    kind = getattr(backbone, "module_type", backbone)
    methods = [method for method in vars(kind).values() if inspect.isfunction(method)]
    named = [(name, method.__globals__.get(name)) for method in methods for name in method.__code__.co_names]
    parts: list[Any] = [(name, value) for name, value in named if isinstance(value, int | float | str)]
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if file is not None and Path(file).is_file():
        parts.append(_by_contents(file))
    else:  # a notebook's class has no file, so its compiled methods stand for it
        codes = [method.__code__ for method in methods]
        parts += [(c.co_code, c.co_names, [v for v in c.co_consts if not inspect.iscode(v)]) for c in codes]
    return sha256(repr(parts).encode()).hexdigest()


def behaviour(settings: Settings, sizes: Sizes) -> str:
    """A hash of a new backbone's predictions, loss and gradients on a made-up log.

    It changes with whatever the backbone reads, such as another file or a module-level setting.
    """
    plan = replace(sized_for_the_probe(settings.blueprint(sizes)), own_plugin=None)
    device, digest = choose_device(settings.device), sha256()
    with seeded(0, device):
        log = ProbeLog.made_up(plan.sizes)
        model = model_for(plan, log, device)
        data = model.dataset(log.answers, np.ones(len(log.answers), bool))
        history, rows, _ = data.assemble_exactly(np.arange(0, len(data.windows), WINDOWS_APART))
        steps, share = data.columns[rows], history.real / history.real.sum()
        for _ in ("as built", "with noise"):
            with torch.no_grad():
                results = [model.eval().probability(Batch(steps, history))]
            results.append(loss := model.train()(Batch(steps, history, None, share)))
            if device.type == "cpu" and loss.requires_grad:  # a GPU sums gradients in no fixed order
                loss.backward()
                results += [weight.grad for weight in model.parameters() if weight.grad is not None]
            with torch.no_grad():
                for result in results:
                    digest.update(result.float().numpy(force=True).tobytes())
                for weight, noise in noise_for(model):
                    weight += noise
    return digest.hexdigest()
