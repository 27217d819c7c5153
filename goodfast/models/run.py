"""Tells a model's layers how to run."""

from torch import nn

from goodfast.good.module import GOOD
from goodfast.nn.attention import AddNorm, Attention
from goodfast.nn.head import MLP, Linear
from goodfast.run_config import RunConfig

# The layers that have a tuned form. No other layer, and nothing of a user's own, is ever configured.
TUNED_LAYERS = (AddNorm, Attention, GOOD, Linear, MLP)


def hand_to_layers(run: RunConfig, model: nn.Module) -> None:
    """Give `run` to the layers of a model that is still being made, and that nobody uses yet."""
    for layer in model.modules():
        if isinstance(layer, TUNED_LAYERS):
            layer.backend = run.backend
        if isinstance(layer, GOOD):
            layer.sampler, layer.sampling_steps = run.sampler, run.sampling_steps
