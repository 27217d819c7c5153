"""An LSTM in NumPy, which takes many stretches of its input in step, with no padding."""

from collections.abc import Mapping, Sequence

import numpy as np

HALF, ONE = np.float32(0.5), np.float32(1)


class LSTM:
    """A trained one-layer `torch.nn.LSTM`, from its weights by name. Its outputs are twice that layer's.

    σ(x) = (tanh(x / 2) + 1) / 2, so with some weights halved, one tanh serves all four gates. The gates are
    then left doubled, which saves passes over them.
    """

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        self.width = weights["weight_hh_l0"].shape[1]
        bias = weights["bias_ih_l0"] + weights["bias_hh_l0"]
        joined = np.column_stack([weights["weight_hh_l0"] / 2, weights["weight_ih_l0"], bias])
        admit, forget, candidate, emit = np.split(joined, 4)
        self._weights = np.stack([admit / 2, forget / 2, emit / 2, candidate]).transpose(0, 2, 1).copy()

    def run(
        self,
        inputs: np.ndarray,
        first: np.ndarray,
        running: Sequence[int],
        states: np.ndarray,
        outputs: np.ndarray | None = None,
    ) -> None:
        """Step through stretches of `inputs`, which may overlap. The longest stretch comes first.

        Args:
            inputs: [rows, width].
            first: the row at which each stretch starts.
            running: for each step, how many stretches are that long.
            states: [2, stretches, width]: each one's output and cell, which are brought up to its end.
            outputs: if given, gets the first step's outputs, then the second's, and so on.
        """
        width, count, done = self.width, 0, 0
        # Each stretch's last output, its input and a 1, so that one product gives a gate.
        joined = np.empty((len(first), 2 * width + 1), np.float32)
        joined[:, -1] = 1
        room = np.empty(4 * len(first) * width, np.float32)
        for step, still_running in enumerate(running):
            if still_running != count:
                count = still_running
                first, joined, gates = first[:count], joined[:count], room[: 4 * count * width]
                gates, output, cell = gates.reshape(4, count, width), states[0, :count], states[1, :count]
                sigmoids, (admit, forget, emit, candidate) = gates[:3], gates
                last, now = joined[:, :width], joined[:, width:-1]
            last[...] = output
            now[...] = inputs[step:].take(first, 0)
            np.tanh(np.matmul(joined, self._weights, out=gates), out=gates)
            sigmoids += ONE
            cell *= forget
            candidate *= admit
            cell += candidate
            cell *= HALF
            np.tanh(cell, out=output)
            output *= emit
            if outputs is not None:
                outputs[done : (done := done + count)] = output
