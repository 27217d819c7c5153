"""Operations that have no Triton kernel. Each picks its tuned form, unless `backend` is "reference"."""

import torch
import torch.nn.functional as F
from torch import Tensor

from goodfast.ops.cpu import dense as cpu
from goodfast.ops.cpu import wants_cpu_form
from goodfast.reference import dense as reference


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, backend: str = "auto") -> Tensor:
    """x Wᵀ + b."""
    return cpu.linear(x, weight, bias) if wants_cpu_form(backend, x) else F.linear(x, weight, bias)


def gelu(x: Tensor, *, backend: str = "auto") -> Tensor:
    """GELU in its tanh form."""
    return cpu.gelu(x) if wants_cpu_form(backend, x) else reference.gelu(x)


def linear_gelu(x: Tensor, weight: Tensor, bias: Tensor, *, backend: str = "auto") -> Tensor:
    """GELU(x Wᵀ + b), for x [tokens, width]."""
    needs_gradient = x.requires_grad or weight.requires_grad
    if (
        backend != "reference"
        and x.is_cuda
        and x.dtype == weight.dtype == torch.float16
        and not needs_gradient
    ):
        # cuBLAS applies the tanh form inside the product, which saves a pass over the widest tensor.
        return torch._addmm_activation(bias, x, weight.T, use_gelu=True)
    return gelu(linear(x, weight, bias, backend=backend), backend=backend)


def dropout(x: Tensor, rate: float, *, backend: str = "auto") -> Tensor:
    """Zero each entry with probability `rate`, and scale up the rest."""
    if rate == 0:
        return x
    return cpu.dropout(x, rate) if wants_cpu_form(backend, x) else F.dropout(x, rate)
