"""Measures of how good predictions are. Each is computed on the device that holds the predictions."""

import torch
from torch import Tensor

METRICS = ("auc", "acc", "rmse", "kl", "l2", "ece")
CALIBRATION_BINS = 10
SMALLEST_CHANCE = 1e-7  # so that one certain and wrong prediction does not make the log loss infinite


def auc(probability: Tensor, correct: Tensor) -> Tensor:
    """The chance that a right answer outranks a wrong one, ties counting half. NaN with one class only."""
    right, wrong = probability[correct == 1], probability[correct == 0].sort().values
    below = torch.searchsorted(wrong, right) + torch.searchsorted(wrong, right, right=True)
    return below.sum().double() / (2 * len(right) * len(wrong))


def log_loss(probability: Tensor, correct: Tensor) -> Tensor:
    """The mean negative logarithm of the probability that was given to what happened, in nats."""
    chance = torch.where(correct == 1, probability, 1 - probability).double()
    return -chance.clamp(min=SMALLEST_CHANCE).log().mean()


def calibration(probability: Tensor, correct: Tensor) -> Tensor:
    """[bins, 3]: the mean prediction, the share correct and the size of each equal-count bin."""
    order = probability.argsort(stable=True)
    bins = (
        torch.stack([probability, correct], 1).double()[order].tensor_split(min(CALIBRATION_BINS, len(order)))
    )
    return torch.stack([torch.cat([b.mean(0), b.new_tensor([len(b)])]) for b in bins])


def score(probability: Tensor, correct: Tensor) -> dict[str, float]:
    """Every metric, and the answers' count. As in the GOOD paper, `kl` is the log loss and `l2` the RMSE."""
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
