"""Torch's fused AdamW, without the import of torch's compiler that its optimiser classes make.

That import takes as long as importing torch does, and far longer than fitting a class's log.
"""

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from goodfast.models.recipe import Recipe

_MOMENTS = ("exp_avg", "exp_avg_sq")


class AdamW:
    """Gives the weights that `torch.optim.AdamW(fused=True)` gives.

    Attributes:
        state: for each weight, its moments and its count of steps. It is empty until that has a gradient.
    """

    def __init__(self, weights: list[Tensor], rate: Tensor, recipe: Recipe) -> None:
        self._weights, self._rate, self._recipe = weights, rate, recipe
        self.state: list[dict[str, Tensor]] = [{} for _ in weights]

    def zero_grad(self) -> None:
        """Drop the weights' gradients."""
        for weight in self._weights:
            weight.grad = None

    @torch.no_grad()
    def step(self) -> None:
        """Update each weight that has a gradient, at the rate that the `rate` tensor now holds."""
        weights, gradients, states = [], [], []
        for weight, state in zip(self._weights, self.state, strict=True):
            if weight.grad is None:
                continue
            if not state:
                state["step"] = weight.new_zeros((), dtype=torch.float32)
                state.update({name: torch.zeros_like(weight) for name in _MOMENTS})
            weights.append(weight)
            gradients.append(weight.grad)
            states.append(state)
        means, squares, steps = ([state[name] for state in states] for name in (*_MOMENTS, "step"))
        adamw(
            weights,
            gradients,
            means,
            squares,
            [],
            steps,
            fused=True,
            capturable=self._rate.is_cuda,
            amsgrad=False,
            beta1=self._recipe.betas[0],
            beta2=self._recipe.betas[1],
            lr=self._rate,
            weight_decay=self._recipe.weight_decay,
            eps=1e-8,
            maximize=False,
        )
