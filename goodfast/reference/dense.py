"""Operations on one token at a time: activations, dropout and the residual norm."""

import torch.nn.functional as F
from torch import Tensor


def gelu(x: Tensor) -> Tensor:
    """GELU in its tanh form: x (1 + tanh(√(2/π) (x + 0.044715 x³))) / 2."""
    return F.gelu(x, approximate="tanh")


def relu_dropout(x: Tensor, rate: float) -> Tensor:
    """dropout(ReLU(x)), the middle of a feed-forward layer."""
    return F.dropout(F.relu(x), rate)


def add_norm(x: Tensor, branch: Tensor, weight: Tensor, bias: Tensor, rate: float) -> Tensor:
    """LayerNorm(x + dropout(branch)), for [tokens, width] inputs."""
    return F.layer_norm(x + F.dropout(branch, rate), x.shape[-1:], weight, bias)
