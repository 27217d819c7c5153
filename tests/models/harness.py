"""Small models and logs for the conformance suite, and the modes in which it runs a step."""

import sys
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import goodfast
from goodfast.inference.bulk.predict import predict
from goodfast.models import registry
from goodfast.nn.attention import Attention
from goodfast.ops.cpu import eager_cpu
from goodfast.training.fit import prepare

WINDOW = 8
SMALL = {"d_model": 16, "heads": 2, "d_ff": 32, "prototypes": 3, "top_k": 2}


class BatchNormed(torch.nn.Module):
    """A user's backbone whose buffers change in training. Its counts are useless until they are scaled."""

    def __init__(self, sizes):
        super().__init__()
        self.question, self.norm = torch.nn.Embedding(sizes.questions, 8), torch.nn.BatchNorm1d(2)

    def forward(self, batch):
        marks = torch.stack([batch.correct, 1 - batch.correct], -1) * batch.keep
        counts = 100 + batch.previous(marks.cumsum(1))
        return torch.cat([self.question(batch.question), self.norm(counts.mT).mT], -1)


class Case(NamedTuple):
    backbone: str | type
    plugin: str = "none"
    options: tuple = ()

    def __str__(self):
        return "-".join(
            [registry.name_of(self.backbone), self.plugin, *(str(value) for _, value in self.options)]
        )

    @property
    def neural(self):
        return registry.backbone_type(self.backbone).neural

    def tracer(self, dropout=True, **settings):
        def shrunk(defaults, sizes):
            off = {} if dropout else {name: 0.0 for name in defaults if name.endswith("dropout")}
            return {name: value for name, value in sizes.items() if name in defaults} | off

        fixed = {
            "backbone_options": shrunk(registry.backbone_options(self.backbone, {}), SMALL)
            | dict(self.options),
            "plugin_options": shrunk(registry.plugin_options(self.plugin, {}), {"heads": 2, "blocks": 2}),
            "window": WINDOW,
            "sampling_steps": 2,
            "precision": "float32",
            "device": "cpu",
            "progress": False,
        }
        return goodfast.KnowledgeTracer(self.backbone, self.plugin, **fixed | settings)


def school(students=12, answers=14, seed=0, questions=16, laws="typical"):
    """Simulated answers, most of them past the first window. Every third question has a second concept."""
    log = goodfast.simulate(students, answers, questions, concepts=4, seed=seed, laws=laws)
    second = log.question_id.str[1:].astype(int) % 3 == 0
    return log.assign(concept_id=log.concept_id.where(~second, log.concept_id + ";reading"))


def untrained(case, log, sharpness=1, **settings):
    """A tracer and its training data. Every weight is random, so that no layer starts shut or at zero."""
    tracer = case.tracer(**settings)
    torch.manual_seed(sharpness)
    tracer.fitted_, data, _ = prepare(goodfast.read_log(log), tracer.settings)
    model = tracer.fitted.model.eval().with_run(sampling_steps=2)
    tracer.fitted_ = replace(tracer.fitted, model=model)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim > 1:
                weight.normal_(0, 1.5 / max(weight.shape[-1], 4) ** 0.5)
            else:
                weight.zero_() if name.endswith("bias") else weight.add_(0.3 * torch.randn_like(weight))
        for layer in model.modules():
            if isinstance(layer, Attention):
                layer.key.weight.mul_(sharpness)
    return tracer, data[0]


def state_and_logit(model, batch):
    predictions = [member(batch) for member in model.members]
    return torch.cat([torch.cat([p.head_input, p.logits[:, None]], 1) for p in predictions], 1)


def outputs(tracer, frame, **reading):
    """For each row of the frame, all that the head reads, and last the logit."""
    log, model = tracer.read(frame, **reading), tracer.fitted.model
    data = model.dataset(tracer.fitted.encode(log), np.ones(len(log), bool))
    torch.manual_seed(0)
    return predict(lambda batch: state_and_logit(model, batch), data).numpy()[log.answer_of_row]


@contextmanager
def as_on_a_gpu():
    """No code may let its shapes follow the data."""
    users = [m for n, m in sys.modules.items() if n.startswith("goodfast.") and "eager_cpu" in vars(m)]
    try:
        for module in users:
            module.eager_cpu = lambda x: False
        yield
    finally:
        for module in users:
            module.eager_cpu = eager_cpu


class _NoHostOperations(TorchDispatchMode):
    FORBIDDEN = (
        *("_local_scalar_dense", "equal", "is_nonzero"),  # a value goes to the host
        *("nonzero", "masked_select", "bincount", "repeat_interleave"),  # a shape follows the data
        *("_unique2", "unique_dim", "unique_consecutive"),
        "lift_fresh",  # a tensor comes from the host
    )

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        masked = name in ("index", "index_put", "index_put_") and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        assert not masked and (name not in self.FORBIDDEN or "output_size" in kwargs), f"host read: {func}"
        return func(*args, **kwargs)


class _NoHostMethods(TorchFunctionMode):
    """These never reach the dispatcher."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        assert func not in (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.cpu), f"host read: {func}"
        return func(*args, **kwargs or {})


@contextmanager
def no_host_reads():
    """Fails on what a CUDA graph cannot capture."""
    # A CPU's AdamW is not the capturable one, and a graph cannot set the generator back.
    with (
        mock.patch.object(torch.optim.AdamW, "step"),
        mock.patch.object(torch, "get_rng_state", side_effect=AssertionError("host read: generator")),
        _NoHostMethods(),
        _NoHostOperations(),
    ):
        yield


class ConstantDraws(TorchDispatchMode):
    """Every random number is the same, so that two layouts of one batch meet the same noise."""

    def __init__(self, value):
        super().__init__()
        self.value = value

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result, name = func(*args, **kwargs or {}), func.overloadpacket.__name__
        if name == "randint":
            return result.fill_(int(self.value * [a for a in args if isinstance(a, int)][-1]))
        if name in ("rand", "rand_like", "randn", "randn_like", "uniform_", "normal_"):
            return result.fill_(self.value)
        return result.fill_(1) if name in ("bernoulli", "bernoulli_") else result
