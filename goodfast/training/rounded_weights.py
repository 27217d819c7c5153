"""Keeps a model's matrices in bfloat16 for its training passes on a GPU."""

from copy import deepcopy

import torch
from torch import nn

from goodfast.good.denoiser import Denoiser
from goodfast.models.model import Model
from goodfast.nn.head import Linear


class RoundedWeights:
    """Autocast rounds each matrix and bias at every use, and widens each of their gradients, with a launch
    for every one. Here all are rounded at once before a step, and all widened at once after it.

    Attributes:
        model: a twin of the given model. It shares every weight but those that only enter products.
    """

    def __init__(self, model: Model) -> None:
        layers = (layer for layer in model.modules() if isinstance(layer, Linear | Denoiser))
        self._exact = [weight for layer in layers for weight in layer.parameters()]
        self._rounded = [nn.Parameter(weight.detach().bfloat16()) for weight in self._exact]
        self._gradients = [torch.zeros_like(weight) for weight in self._exact]
        shared = {id(part): part for part in (model.features, *model.parameters(), *model.buffers())}
        self.model = deepcopy(model, shared | dict(zip(map(id, self._exact), self._rounded, strict=True)))

    @torch.no_grad()
    def refresh(self) -> None:
        """Bring the twin's weights up to date, and drop their gradients."""
        for weight in self._rounded:
            weight.grad = None
        if self._rounded:
            torch._foreach_copy_(self._rounded, self._exact)  # type: ignore[arg-type]

    def pass_on_gradients(self) -> None:
        """Give the exact weights the twin's gradients."""
        wide, narrow = [], []
        for exact, rounded, gradient in zip(self._exact, self._rounded, self._gradients, strict=True):
            if rounded.grad is not None:
                exact.grad = gradient
                wide.append(gradient)
                narrow.append(rounded.grad)
        if wide:
            torch._foreach_copy_(wide, narrow)
