"""Chooses between a kernel and the reference."""

import torch

BACKENDS = ("auto", "reference", "fused")


def why_not_fused(device: torch.device) -> str | None:
    """The reason that no kernel can run on this device, if there is one."""
    return "the kernels are not built"
