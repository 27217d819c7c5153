"""How good predictions are. Each is computed on the device that holds them."""

import torch
from torch import Tensor

METRICS = ("auc", "acc", "rmse", "kl", "l2", "ece")
CALIBRATION_BINS = 10


def auc(probability: Tensor, correct: Tensor) -> Tensor:
    """The chance that a right answer outranks a wrong one, ties counting half. NaN with one class only."""
    right, wrong = probability[correct == 1], probability[correct == 0].sort().values
    below = torch.searchsorted(wrong, right) + torch.searchsorted(wrong, right, right=True)
    return below.sum().double() / (2 * len(right) * len(wrong))


def log_loss(probability: Tensor, correct: Tensor) -> Tensor:
    chance = torch.where(correct == 1, probability, 1 - probability).double()
    return -chance.clamp(min=1e-7).log().mean()


def calibration(probability: Tensor, correct: Tensor) -> Tensor:
    """[bins, 3]: the mean prediction, the share correct and the size of each equal-count bin."""
    order = probability.argsort(stable=True)
    bins = (
        torch.stack([probability, correct], 1).double()[order].tensor_split(min(CALIBRATION_BINS, len(order)))
    )
    return torch.stack([torch.cat([b.mean(0), b.new_tensor([len(b)])]) for b in bins])


def score(probability: Tensor, correct: Tensor) -> dict[str, float]:
    """`kl` is the mean log loss in nats and `l2` the root mean squared error, as in the GOOD paper."""
    rmse = (probability.double() - correct).square().mean().sqrt().item()
    predicted, observed, size = calibration(probability, correct).T
    return {
        "auc": auc(probability, correct).item(),
        "acc": ((probability >= 0.5) == (correct == 1)).double().mean().item(),
        "rmse": rmse,
        "kl": log_loss(probability, correct).item(),
        "l2": rmse,
        "ece": ((predicted - observed).abs() @ size / len(correct)).item(),
        "answers": len(correct),
    }
