"""Linear maps, GELU and dropout, for tensors of which `eager_cpu` holds."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from goodfast.ops import draws
from goodfast.reference import dense as reference

# F.linear calls MKL, which runs at half of oneDNN's speed on AMD's processors with AVX-512.
# With AVX2 alone, MKL is the faster at every size.
ONEDNN_IS_FASTER = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
FEWEST_ONEDNN_PRODUCTS = 2**20  # a call to oneDNN has a fixed cost, which a smaller product does not repay
GELU_SLOPE = -2 * math.sqrt(2 / math.pi) / math.log(2)
# Torch would make a new tensor of a Python number at every call.
_GELU_SLOPE, _ONE = torch.tensor([GELU_SLOPE, 1], dtype=torch.float32, device="cpu")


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


class RepeatedLinear:
    """x Wᵀ + b with no gradient, for a caller that applies it many times to the same number of `rows`.

    The products run in the weight's dtype.
    """

    def __init__(self, weight: Tensor, bias: Tensor, rows: int) -> None:
        self._weight, self._bias, self._transposed = weight, bias, weight.T
        large = rows * weight.numel() > FEWEST_ONEDNN_PRODUCTS
        self._by_onednn = ONEDNN_IS_FASTER and (large or weight.dtype == torch.bfloat16)
        self._is_plain = weight.dtype == torch.float32 and not self._by_onednn

    def __call__(self, x: Tensor) -> Tensor:
        """x Wᵀ + b."""
        if self._by_onednn:
            return self._onednn(x, "none", "")
        return torch.addmm(self._bias, x if self._is_plain else x.to(self._weight.dtype), self._transposed)

    def then_gelu(self, x: Tensor) -> Tensor:
        """GELU(x Wᵀ + b). oneDNN applies the GELU inside the product, which saves several passes."""
        return self._onednn(x, "gelu", "tanh") if ONEDNN_IS_FASTER else gelu(self(x))

    def add_to(self, total: Tensor, x: Tensor) -> None:
        """Add x Wᵀ + b to the float32 `total`, in place."""
        if self._is_plain:
            total.addmm_(x, self._transposed).add_(self._bias)
        else:
            total.add_(self(x))

    def _onednn(self, x: Tensor, activation: str, form: str) -> Tensor:
        x = x.to(self._weight.dtype)
        return torch.ops.mkldnn._linear_pointwise.default(x, self._weight, self._bias, activation, [], form)


def gelu(x: Tensor) -> Tensor:
    """GELU in its tanh form. Without a gradient it is computed in place, in one new tensor."""
    if x.requires_grad or x.dtype != torch.float32:
        return reference.gelu(x)
    # (1 + tanh u) / 2 = 1 / (1 + exp(−2u)), and a CPU's exp2 is five times as fast as its tanh.
    exponent = torch.addcmul(_GELU_SLOPE, x, x, value=0.044715 * GELU_SLOPE).mul_(x)
    return torch.div(x, exponent.exp2_().add_(_ONE), out=exponent)


def dropout(x: Tensor, rate: float) -> Tensor:
    """Zero each entry with probability `rate`, and scale up the rest. It follows torch's seed."""
    # Drawing random numbers is most of the cost. NumPy's generator is faster than torch's, and each of
    # its 64-bit draws is cut into four 16-bit ones.
    raw = np.random.SFC64(int(draws.integers(2**62, device=x.device))).random_raw(-(-x.numel() // 4))
    bits = torch.from_numpy(raw.view(np.int16))[: x.numel()].view(x.shape)
    threshold = min(round(rate * 2**16), 2**16 - 2) - 2**15
    kept = bits.clamp_(threshold, threshold + 1).sub_(threshold)  # 1 above the threshold, and 0 elsewhere
    scale = x.new_tensor(1 / (1 - rate))
    if x.element_size() == 2:
        # Multiplying 0 or 1 by the scale's bit pattern gives 0.0 or the scale, with no conversion.
        return x * kept.mul_(scale.view(torch.int16)).view(x.dtype)
    return x * kept.to(x.dtype).mul_(scale)
