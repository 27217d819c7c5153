"""A recurrent layer over packed answers."""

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
        states, end = self.lstm(history.to_block(x.float()), start)
        if history.kept is not None:
            history.kept[self] = end
        return history.from_block(states)
