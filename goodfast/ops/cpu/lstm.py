"""An LSTM over many sequences of different lengths, with no padding and no gradient."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def lstm_outputs(lstm: nn.LSTM, inputs: Tensor, first: Tensor, running: Sequence[int]) -> Tensor:
    """Run a one-layer LSTM from zero over stretches of `inputs`, which may overlap.

    Args:
        lstm: the layer.
        inputs: [rows, width].
        first: the row at which each stretch starts, from the longest stretch to the shortest.
        running: for each step, how many stretches are that long.

    Returns:
        [1 + sum(running), hidden]: zeros, then the first step's outputs, then the second's, and so on.
    """
    # tanh(x) = 2σ(2x) - 1, and a CPU's sigmoid is three times as fast as its tanh. So the candidate's
    # weights are doubled, the cell is kept doubled, and one sigmoid serves all four gates.
    width, (from_input, from_output, *biases) = lstm.hidden_size, lstm.parameters()
    weight = torch.cat([from_input.t(), from_output.t(), (biases[0] + biases[1])[None]])
    weight[:, 2 * width : 3 * width] *= 2
    # Each stretch's input, its last output and a 1, so that one product gives its gates.
    joined = inputs.new_zeros(len(first), -(-len(weight) // 16) * 16)[:, : len(weight)]  # rows stay aligned
    joined[:, -1] = 1
    gates, cell = inputs.new_empty(len(first), 4 * width), inputs.new_zeros(len(first), width)
    outputs = inputs.new_empty(1 + sum(running), width)
    outputs[0], before, minus_one = 0, 0, inputs.new_tensor(-1)
    for step, (count, output) in enumerate(zip(running, outputs[1:].split(list(running)), strict=True)):
        if count != before:
            first, joined, gates, cell, before = (
                first[:count],
                joined[:count],
                gates[:count],
                cell[:count],
                count,
            )
            now, last, _ = joined.split_with_sizes([inputs.shape[1], width, 1], 1)
            admit, forget, candidate, emit = gates.chunk(4, 1)
        now.copy_(inputs[step:].index_select(0, first))
        torch.mm(joined, weight, out=gates).sigmoid_()
        cell.mul_(forget).addcmul_(admit, candidate, value=4).sub_(admit, alpha=2)
        torch.add(minus_one, torch.sigmoid(cell, out=output), alpha=2, out=output)
        last.copy_(output.mul_(emit))
    return outputs
