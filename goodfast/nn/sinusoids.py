"""Fixed embeddings of a position or a noise level."""

import math

import torch
from torch import Tensor


def time_embedding(level: Tensor, width: int) -> Tensor:
    """Sinusoids of the noise level: [levels, width], in float64."""
    half = -(-width // 2)
    rates = torch.exp(torch.arange(half, dtype=torch.float64, device=level.device) * (-math.log(1e4) / half))
    angles = level[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], 1)[:, :width]
