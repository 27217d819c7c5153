from torch import Tensor

from goodfast.reference import dense as reference


def relu_dropout(x: Tensor, rate: float, *, backend: str = "auto") -> Tensor:
    return reference.relu_dropout(x, rate)


def add_norm(
    x: Tensor, branch: Tensor, weight: Tensor, bias: Tensor, rate: float, *, backend: str = "auto"
) -> Tensor:
    return reference.add_norm(x, branch, weight, bias, rate)
