"""Operations that have no Triton kernel. Each picks its tuned CPU form if it can, or else torch's."""

import torch
import torch.nn.functional as F
from torch import Tensor

from goodfast.ops.cpu import dense as cpu
from goodfast.ops.cpu import eager_cpu
from goodfast.reference import dense as reference


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x Wᵀ + b."""
    return cpu.linear(x, weight, bias) if eager_cpu(x) else F.linear(x, weight, bias)


def gelu(x: Tensor) -> Tensor:
    """GELU in its tanh form."""
    return cpu.gelu(x) if eager_cpu(x) else reference.gelu(x)


def linear_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """GELU(x Wᵀ + b), for x [tokens, width]."""
    needs_gradient = x.requires_grad or weight.requires_grad
    if x.is_cuda and x.dtype == weight.dtype == torch.float16 and not needs_gradient:
        # cuBLAS applies the tanh form inside the product, which saves a pass over the widest tensor.
        return torch._addmm_activation(bias, x, weight.T, use_gelu=True)
    return gelu(linear(x, weight, bias))


def dropout(x: Tensor, rate: float) -> Tensor:
    """Zero each entry with probability `rate`, and scale up the rest."""
    if rate == 0:
        return x
    return cpu.dropout(x, rate) if eager_cpu(x) else F.dropout(x, rate)
