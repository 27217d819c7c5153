"""An LSTM in NumPy, for live students. In so small a pass, most of torch's time goes on its calls."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn


def on_host(tensor: Tensor) -> np.ndarray:
    """A float32 copy of a weight, transposed so that inputs multiply it from the left."""
    return tensor.detach().float().cpu().numpy().T.copy()


class Run(NamedTuple):
    """Some consecutive rows of input, and the state [2, width] (output, then cell) that they follow."""

    first: int
    length: int
    state: np.ndarray


class LiveLSTM:
    """A copy of a trained one-layer `nn.LSTM`.

    Attributes:
        start: the state before any input.
    """

    def __init__(self, lstm: nn.LSTM) -> None:
        width = lstm.hidden_size
        # σ(x) = tanh(x / 2) / 2 + 1 / 2, so with some weights halved, one tanh serves all four gates.
        self._scale = np.array([0.5, 0.5, 1, 0.5], np.float32).repeat(width)
        self._shift = 1 - self._scale
        weights = [on_host(weight) * self._scale for weight in lstm.parameters()]
        self._from_input, self._from_output, self._bias = weights[0], weights[1], weights[2] + weights[3]
        self.start = np.zeros((2, width), np.float32)

    def final_states(self, inputs: np.ndarray, runs: Sequence[Run]) -> list[np.ndarray]:
        """The state at the end of each run through `inputs` [rows, width]. The runs step together."""
        longest_first = sorted(range(len(runs)), key=lambda run: -runs[run].length)
        firsts, lengths, starts = zip(*(runs[run] for run in longest_first), strict=True)
        states, rows, running = np.array(starts), np.array(firsts), len(runs)
        from_input = inputs @ self._from_input + self._bias
        for step in range(lengths[0]):
            while lengths[running - 1] <= step:
                running -= 1
            output, cell = states[:running, 0], states[:running, 1]
            gates = output @ self._from_output
            gates += from_input[step:].take(rows[:running], 0)
            np.tanh(gates, out=gates)
            gates *= self._scale
            gates += self._shift
            admit, forget, candidate, emit = gates.reshape(running, 4, -1).swapaxes(0, 1)
            cell *= forget
            cell += admit * candidate
            np.multiply(emit, np.tanh(cell), out=output)
        by_run = dict(zip(longest_first, states, strict=True))
        return [by_run[run] for run in range(len(runs))]
