"""How a model trains, and the weights that it may start from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Recipe:
    """How a model trains unless the user says otherwise. These defaults are the GOOD paper's."""

    batch_size: int = 256  # windows; a small log takes fewer, so that an epoch has several steps
    learning_rate: float = 1e-3
    weight_decay: float = 1e-5
    patience: int = 10
    fewest_for_auc: int = 0  # with fewer validation answers it stops on the log loss, which is less noisy
    averaging: float = 0.9  # decay of the running average of the weights, each step
    warm_up: float = 0.0  # if set, the share of the epochs in which the rate rises, before a cosine decay
    overlap: bool = True  # if not, training windows lie end to end, so an epoch encodes each answer once
    one_cycle: bool = False  # train for a few epochs that follow the log's size, without early stopping
    betas: tuple[float, float] = (0.9, 0.999)  # AdamW's
    members: int = 1  # copies that train side by side, and whose logits are averaged


@dataclass(frozen=True)
class Pretrained:
    """Weights that ship with a backbone, and how to fit a network that starts from them."""

    file: Path
    shape: dict[str, Any]  # the values of the options with which the weights fit
    options: dict[str, Any]  # defaults that replace those of a network that starts from nothing
    recipe: Recipe
