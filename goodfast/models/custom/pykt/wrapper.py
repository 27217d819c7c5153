"""What it takes to run any of pyKT's classes: its batches, its loss, and the states that its head reads."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from functools import cache, partial
from importlib import import_module
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from goodfast.data.sizes import Sizes
from goodfast.errors import ArgumentError
from goodfast.models.custom.sequences import Sequences
from goodfast.models.recipe import Recipe

INSTALL = {
    "release": "pip install '.[pykt]'",
    "main branch": "pip install '.[pykt]' git+https://github.com/pykt-team/pykt-toolkit",
}
FEWEST_STEPS = 3  # pyKT drops shorter sequences, and some of its losses have no value on them
SMALLEST_CHANCE = 1e-7

# What the watched layers have read in this call, by name. Each thread has its own.
_inputs: ContextVar[dict[str, list[Tensor]] | None] = ContextVar("inputs", default=None)


def recipe(batch_size: int, learning_rate: float = 1e-3) -> Recipe:
    """pyKT trains with plain Adam, on windows that lie end to end."""
    return Recipe(batch_size, learning_rate, weight_decay=0.0, overlap=False)


def _note_input(name: str, layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
    if (inputs := _inputs.get()) is not None:
        inputs.setdefault(name, []).append(arguments[0])


class _OnTheHost(TorchFunctionMode):
    """Some of pyKT's constructors call `cuda()`, which fails without a GPU. We move the model later."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if func is Tensor.cuda else func(*args, **kwargs or {})


@cache
def _modules_with_a_device() -> list[Any]:
    return [
        m for name, m in list(sys.modules.items()) if name.startswith("pykt.models.") and "device" in vars(m)
    ]


class PyktModel(nn.Module):
    """One of pyKT's classes, as a module over `Sequences`. A subclass builds it and says how to call it.

    Attributes:
        theirs: the instance of pyKT's class.
        first: the logit of a window's first step, for each set of concepts, where pyKT predicts none.
    """

    source: ClassVar[str]  # "module.Class", within pykt.models
    found_in: ClassVar[str] = "release"
    watched: ClassVar[tuple[str, ...]]  # the layers whose inputs make up the states
    predicts_first_step: ClassVar[bool] = True
    reads_concept_lists: ClassVar[bool] = False  # if not, each distinct set of concepts is one concept

    @classmethod
    def their_class(cls) -> type[nn.Module]:
        """pyKT's class."""
        module, name = cls.source.split(".")
        try:
            return getattr(import_module(f"pykt.models.{module}"), name)
        except ImportError as error:
            raise ArgumentError(
                f"pykt:{module} needs pyKT's {cls.found_in}, which cannot be imported ({error}). "
                f"Run: {INSTALL[cls.found_in]}"
            ) from error

    def __init__(self, sizes: Sizes, *arguments: Any, **options: Any) -> None:
        """The other arguments are those of pyKT's class."""
        super().__init__()
        with redirect_stdout(io.StringIO()), _OnTheHost():  # the constructors print their settings
            self.theirs: Any = self.their_class()(*arguments, **options)
        for name in self.watched:
            self.theirs.get_submodule(name).register_forward_pre_hook(partial(_note_input, name))
        self.first = None if self.predicts_first_step else nn.Parameter(torch.zeros(sizes.concept_sets))

    def train(self, mode: bool = True) -> Self:
        """Some of pyKT's classes have a `train` of their own, which runs a whole training."""
        for layer in self.modules():
            layer.training = mode
        return self

    def call(self, data: dict[str, Tensor], inputs: dict[str, list[Tensor]]) -> tuple[Tensor, Tensor]:
        """The states and the probabilities. `inputs` fills with what the watched layers read."""
        raise NotImplementedError

    def coming(self, concept: Tensor) -> Tensor | None:
        """A vector for the concept that is asked, if the states know nothing of it."""
        return None

    def forward(self, batch: Sequences) -> tuple[Tensor, Tensor]:
        with self._running(batch) as inputs:
            states, chance = self.call(self._data(batch), inputs)
        logits, length = chance.logit(SMALLEST_CHANCE), batch.mask.shape[1]
        if self.first is not None:
            states = F.pad(states, (0, 0, 1, 0))
            logits = torch.cat([self.first[batch.concept[:, :1]], logits], 1)
        states, coming = states[:, :length], self.coming(batch.concept)
        return states if coming is None else torch.cat([states, coming], -1), logits[:, :length]

    def training_loss(self, batch: Sequences, prediction_loss: Callable[[Any], Tensor]) -> Tensor:
        """pyKT's own loss. That of a plug-in's head is added to it."""
        if not batch.scored[:, FEWEST_STEPS - 1 :].any():
            return prediction_loss(self(batch))
        with self._running(batch):
            loss = self._their_loss(self._data(batch)).float()
        if batch.head_is_replaced:
            return loss + prediction_loss(self(batch))
        if self.first is None:
            return loss
        logits, correct = self.first[batch.concept[:, 0]], batch.correct[:, 0].float()
        share = batch.scored[:, 0] / batch.scored.sum()
        return loss + F.binary_cross_entropy_with_logits(logits, correct, share, reduction="sum")

    def _their_loss(self, data: dict[str, Tensor]) -> Tensor:
        import_module("pykt.models")
        model_forward = sys.modules["pykt.models.train_model"].model_forward  # a function hides this module
        # pyKT's loaders give marks as floats, and blank a step that has no next one. IEKT relies on both.
        marks = {name: data[name].float() for name in ("rseqs", "shft_rseqs")}
        return model_forward(self.theirs, data | marks | {"qseqs": data["qseqs"] * data["masks"]})

    @contextmanager
    def _running(self, batch: Sequences) -> Iterator[dict[str, list[Tensor]]]:
        """pyKT computes in float32, on a device that it fixes at import, or when a layer is built."""
        device = batch.mask.device
        inputs: dict[str, list[Tensor]] = {}
        for holder in (*_modules_with_a_device(), *self.theirs.modules()):
            if "device" in vars(holder):
                holder.device = device
        token = _inputs.set(inputs)
        try:
            with torch.autocast(device.type, enabled=False):
                yield inputs
        finally:
            _inputs.reset(token)

    def _data(self, batch: Sequences) -> dict[str, Tensor]:
        """The batch as pyKT's loaders give it, with at least two steps, and its whole sequences by letter."""

        def padded(x: Tensor) -> Tensor:
            return x if x.shape[1] > 1 else torch.cat([x, torch.zeros_like(x)], 1)

        concept = batch.concept
        if self.reads_concept_lists:  # -1 fills a list
            most = max(int((batch.concepts > 0).sum(-1).max()), 1)
            concept = batch.concepts[..., :most].masked_fill(batch.concepts[..., :most] == 0, -1)
        whole = {"q": batch.question, "c": concept, "r": batch.correct, "t": torch.zeros_like(batch.question)}
        data = {letter: padded(values) for letter, values in whole.items()}
        has_next = padded(batch.mask)[:, 1:]
        for letter in whole:
            data[f"{letter}seqs"], data[f"shft_{letter}seqs"] = data[letter][:, :-1], data[letter][:, 1:]
        return data | {"masks": has_next, "smasks": padded(batch.scored)[:, 1:]}
