"""The choices about how a model runs, as opposed to what it has learned."""

from dataclasses import dataclass

from torch import nn

from goodfast.good.module import GOOD
from goodfast.nn.attention import AddNorm, Attention
from goodfast.nn.head import MLP

# The layers that call a fused operation. No other layer, and nothing of a user's own, is ever configured.
LAYERS_WITH_KERNELS = (AddNorm, Attention, GOOD, MLP)


@dataclass(frozen=True)
class RunConfig:
    """How a model computes its predictions. A model keeps the one that it was made with.

    Attributes:
        backend: "auto", "reference" or "fused".
        sampler: "auto", "kernel" or "graph".
        sampling_steps: GOOD's DDIM steps. A model without GOOD ignores it.
    """

    backend: str = "auto"
    sampler: str = "auto"
    sampling_steps: int = 50


def hand_to_layers(run: RunConfig, model: nn.Module) -> None:
    """Give `run` to the layers of a model that is still being made, and that nobody uses yet."""
    for layer in model.modules():
        if isinstance(layer, LAYERS_WITH_KERNELS):
            layer.backend = run.backend
        if isinstance(layer, GOOD):
            layer.sampler, layer.sampling_steps = run.sampler, run.sampling_steps
