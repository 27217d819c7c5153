"""Linear maps, GELU and dropout, for tensors of which `eager_cpu` holds."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from goodfast.reference import dense as reference

# F.linear calls MKL, which runs at half of oneDNN's speed on AMD's processors with AVX-512.
ONEDNN_IS_FASTER = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
FEWEST_ONEDNN_PRODUCTS = 2**20  # a call to oneDNN has a fixed cost, which a smaller product does not repay
GELU_SLOPE = 2 * math.sqrt(2 / math.pi)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """x Wᵀ + b. Large float32 products that need no gradient go to oneDNN."""
    if (
        ONEDNN_IS_FASTER
        and not torch.is_grad_enabled()
        and x.dtype == weight.dtype == torch.float32
        and x.numel() * weight.shape[0] > FEWEST_ONEDNN_PRODUCTS
        and not torch.is_autocast_enabled("cpu")
    ):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def fused_linear(x: Tensor, weight: Tensor, bias: Tensor, then_gelu: bool = False) -> Tensor:
    """x Wᵀ + b, or its GELU, in the weight's dtype and with no gradient.

    oneDNN applies the GELU inside the product, which saves four passes over the result.
    """
    if x.dtype != weight.dtype:
        x = x.to(weight.dtype)
    large = x.shape[0] * weight.numel() > FEWEST_ONEDNN_PRODUCTS
    if ONEDNN_IS_FASTER and (large or then_gelu or x.dtype == torch.bfloat16):
        activation, form = ("gelu", "tanh") if then_gelu else ("none", "")
        return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, activation, [], form)
    product = F.linear(x, weight, bias)
    return gelu(product) if then_gelu else product


def gelu(x: Tensor) -> Tensor:
    """GELU in its tanh form. Without a gradient it is computed in place, in one new tensor."""
    if x.requires_grad or x.dtype != torch.float32:
        return reference.gelu(x)
    # (1 + tanh u) / 2 = σ(2u), and a CPU's sigmoid is five times as fast as its tanh.
    twice_u = torch.addcmul(x.new_tensor(GELU_SLOPE), x, x, value=0.044715 * GELU_SLOPE).mul_(x)
    return twice_u.sigmoid_().mul_(x)


def dropout(x: Tensor, rate: float) -> Tensor:
    """Zero each entry with probability `rate`, and scale up the rest. It follows torch's seed."""
    # Drawing random numbers is most of the cost. NumPy's generator is faster than torch's, and each of
    # its 64-bit draws is cut into four 16-bit ones.
    draws = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-x.numel() // 4))
    bits = torch.from_numpy(draws.view(np.int16))[: x.numel()].view(x.shape)
    threshold = min(round(rate * 2**16), 2**16 - 2) - 2**15
    kept = bits.clamp_(threshold, threshold + 1).sub_(threshold)  # 1 above the threshold, and 0 elsewhere
    scale = x.new_tensor(1 / (1 - rate))
    if x.element_size() == 2:
        # Multiplying 0 or 1 by the scale's bit pattern gives 0.0 or the scale, with no conversion.
        return x * kept.mul_(scale.view(torch.int16)).view(x.dtype)
    return x * kept.to(x.dtype).mul_(scale)
