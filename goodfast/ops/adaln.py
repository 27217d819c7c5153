from torch import Tensor

from goodfast.reference import adaln as reference


def adaln(x: Tensor, gamma: Tensor, beta: Tensor, *, backend: str = "auto") -> Tensor:
    return reference.adaln(x, gamma, beta)
