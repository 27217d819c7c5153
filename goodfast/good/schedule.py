"""The noise schedule, and DDIM's coefficients. It holds no network."""

from functools import lru_cache

import torch
from torch import Tensor

from goodfast.nn.sinusoids import time_embedding
from goodfast.ops import draws
from goodfast.run_config import LEVELS


def signal(device: torch.device | None = None) -> Tensor:
    """ᾱ_t for every level t. It is computed afresh, because casting a module would round a buffer."""
    return (1 - torch.linspace(1e-4, 0.02, LEVELS, dtype=torch.float64, device=device)).cumprod(0)


def add_noise(clean: Tensor, level: Tensor) -> Tensor:
    """Equation 11: √ᾱ x⁰ + √(1 − ᾱ) ε, for clean [tokens, d] and level [tokens]."""
    alpha = signal(clean.device)[level, None]
    noise = draws.normal_like(clean)
    return alpha.sqrt().to(clean.dtype) * clean + (1 - alpha).sqrt().to(clean.dtype) * noise


@lru_cache(maxsize=None)  # noqa: UP033  (CUDA graphs read these by address, so none is ever evicted)
def ddim_table(steps: int, width: int, device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    """One row a step: the time embedding, then a and b of x ← a x + b x̂⁰. The last step returns x̂⁰."""
    with torch.inference_mode(False):
        levels = torch.linspace(LEVELS - 1, 0, steps + 1, dtype=torch.float64)[:-1].round().long()
        alpha = torch.cat([signal()[levels], torch.ones(1, dtype=torch.float64)])
        now, then = alpha[:-1, None], alpha[1:, None]
        keep = ((1 - then) / (1 - now)).sqrt()
        rows = torch.cat([time_embedding(levels, width), keep, then.sqrt() - keep * now.sqrt()], 1)
        return rows.to(device, dtype)
