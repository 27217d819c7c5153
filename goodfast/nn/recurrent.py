"""A recurrent layer over packed answers."""

import torch
from torch import Tensor, nn

from goodfast.batching.history import History
from goodfast.nn.cudnn_rnn import keep_rnns_in_float32


class Recurrent(nn.Module):
    """An LSTM that starts afresh in each window, or goes on from where an earlier pass left it."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, hidden, batch_first=True)
        keep_rnns_in_float32(self)

    def forward(self, x: Tensor, history: History) -> Tensor:
        """The state after each answered token: [answered, width] -> [answered, hidden]."""
        start = None if history.past is None else history.past[self]
        if start is not None and history.answered == 1:
            # A live student's one new answer. The whole layer takes several times as long to set up.
            hidden, cell = torch.lstm_cell(x.float(), start, *self.lstm.all_weights[0])  # type: ignore[arg-type]
            if history.kept is not None:
                history.kept[self] = hidden, cell
            return hidden
        start = None if start is None else tuple(part[None] for part in start)
        states, end = self.lstm(history.to_block(x.float()), start)
        if history.kept is not None:
            history.kept[self] = tuple(part[0] for part in end)
        return history.from_block(states)
