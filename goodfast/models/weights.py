"""Moves weights between torch and NumPy, in which models are saved."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor


def as_arrays(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    """The tensors on the host. NumPy has no bfloat16, so that becomes float32, which holds it exactly."""
    widened = {name: t.float() if t.dtype == torch.bfloat16 else t for name, t in tensors.items()}
    return {name: tensor.numpy(force=True) for name, tensor in widened.items()}


def as_tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    """A copy of each array as a tensor."""
    return {name: torch.tensor(array) for name, array in arrays.items()}
