"""A recurrent layer over packed answers."""

import torch
from torch import Tensor, nn

from goodfast.batching.history import History


class Recurrent(nn.Module):
    """An LSTM that starts afresh in each window, or goes on from where an earlier pass left it."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, hidden, batch_first=True)

    def forward(self, x: Tensor, history: History) -> Tensor:
        """The state after each answered token: [answered, width] -> [answered, hidden]."""
        start = None if history.past is None else history.past[self]
        # cuDNN's half-precision LSTM would need a gradient scaler.
        with torch.autocast("cuda", enabled=False):
            states, end = self.lstm(history.to_block(x.float()), start)
        if history.kept is not None:
            history.kept[self] = end
        return history.from_block(states)
