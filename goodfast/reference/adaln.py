"""Adaptive layer normalisation."""

import torch
import torch.nn.functional as F
from torch import Tensor


def adaln(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    """Equation 19: γ ⊙ LayerNorm(x) + β. All are [tokens, width]."""
    return torch.addcmul(beta, gamma, F.layer_norm(x, x.shape[-1:]))
