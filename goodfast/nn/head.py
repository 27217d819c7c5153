"""Linear layers, MLPs, and the prediction head of Equation 24 that most backbones share."""

from itertools import pairwise

from torch import Tensor, nn

from goodfast.ops.basic import linear
from goodfast.ops.dense import relu_dropout


class Linear(nn.Linear):
    """`nn.Linear`, which takes the tuned form on a CPU."""

    backend = "auto"

    def forward(self, input: Tensor) -> Tensor:
        """[..., in_features] -> [..., out_features]."""
        return linear(input, self.weight, self.bias, backend=self.backend)


class MLP(nn.Module):
    """Linear layers of the given widths, with ReLU and dropout between them."""

    backend = "auto"

    def __init__(self, *widths: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.layers = nn.ModuleList(Linear(*pair) for pair in pairwise(widths))

    def forward(self, x: Tensor) -> Tensor:
        """[tokens, first width] -> [tokens, last width]."""
        *inner, last = self.layers
        for layer in inner:
            x, rate = layer(x), self.dropout * self.training
            in_place = rate == 0 and not x.requires_grad  # prediction then makes no second tensor
            x = x.relu_() if in_place else relu_dropout(x, rate, backend=self.backend)
        return last(x)


class Head(MLP):
    """The prediction head: an MLP from [tokens, width] to one logit for each token."""

    def __init__(self, width: int, dropout: float, hidden: tuple[int, ...] = (512, 256)) -> None:
        super().__init__(width, *hidden, 1, dropout=dropout)

    def forward(self, x: Tensor) -> Tensor:
        """[tokens, width] -> [tokens]."""
        return super().forward(x).squeeze(-1)
