"""Per-token operations: linear maps, activations, dropout and the residual norm."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_ROOT = 2 * math.sqrt(2 / math.pi)
_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def eager_cpu(x: Tensor) -> bool:
    """Whether shapes may follow the data: reading it costs no device sync and breaks no graph."""
    return x.device.type == "cpu" and not torch.compiler.is_compiling()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x Wᵀ + b."""
    plain = not torch.is_grad_enabled() and x.dtype == weight.dtype == torch.float32
    if (
        _ONEDNN
        and plain
        and eager_cpu(x)
        and x.numel() * len(weight) > 2**21
        and not torch.is_autocast_enabled("cpu")
    ):
        # F.linear calls MKL, which runs at half of oneDNN's speed on AMD's processors.
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def gelu(x: Tensor) -> Tensor:
    """GELU in its tanh form."""
    if x.requires_grad or x.dtype != torch.float32 or not eager_cpu(x):
        return F.gelu(x, approximate="tanh")
    # (1 + tanh u) / 2 = σ(2u), and a CPU's sigmoid is five times as fast as its tanh.
    return torch.addcmul(x.new_tensor(_ROOT), x, x, value=0.044715 * _ROOT).mul_(x).sigmoid_().mul_(x)


def linear_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """GELU(x Wᵀ + b)."""
    if (
        x.is_cuda
        and x.dtype == weight.dtype == torch.float16
        and not (x.requires_grad or weight.requires_grad)
    ):
        # cuBLAS applies the tanh form inside the product, which saves a pass over the widest tensor.
        return torch._addmm_activation(bias, x, weight.T, use_gelu=True)
    return gelu(linear(x, weight, bias))


def dropout(x: Tensor, rate: float) -> Tensor:
    """Zero each entry with probability `rate`, and scale up the rest."""
    if rate == 0:
        return x
    if not eager_cpu(x):
        return F.dropout(x, rate)
    # Drawing random numbers is most of a CPU's cost. NumPy's are quicker, and each serves four entries.
    draws = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-x.numel() // 4))
    bits = torch.from_numpy(draws.view(np.int16))[: x.numel()].view(x.shape)
    floor = min(round(rate * 2**16), 2**16 - 2) - 2**15
    kept, scale = bits.clamp_(floor, floor + 1).sub_(floor), x.new_tensor(1 / (1 - rate))
    if x.element_size() == 2:  # the scale's own bits, with no conversion
        return x * kept.mul_(scale.view(torch.int16)).view(x.dtype)
    return x * kept.to(x.dtype).mul_(scale)


def relu_dropout(x: Tensor, rate: float) -> Tensor:
    """The middle of a feed-forward layer."""
    return dropout(x, rate).relu_() if rate else F.relu(x)


def add_norm(x: Tensor, branch: Tensor, weight: Tensor, bias: Tensor, rate: float) -> Tensor:
    """LayerNorm(x + dropout(branch)), for [tokens, width] inputs."""
    return F.layer_norm(x + dropout(branch, rate), x.shape[-1:], weight, bias)
