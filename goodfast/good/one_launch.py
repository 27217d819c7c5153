"""The whole reverse loop as one kernel launch."""

from torch import Tensor

from goodfast.good.denoiser import Conditioning, Weights


def why_not(w: Weights, given: Conditioning) -> str | None:
    """The reason that this sampler cannot serve the call, if there is one."""
    return "the one-launch kernel is not built"


def sample(w: Weights, given: Conditioning, x: Tensor, table: Tensor) -> Tensor:
    raise NotImplementedError
