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
    width = lstm.hidden_size
    scale = inputs.new_tensor([1, 1, 2, 1]).repeat_interleave(width)
    from_input, from_output, *biases = (weight.t() * scale for weight in lstm.parameters())
    bias = biases[0] + biases[1]
    outputs = inputs.new_empty(1 + sum(running), width)
    outputs[0] = 0
    gates, cell = inputs.new_empty(len(first), 4 * width), inputs.new_zeros(len(first), width)
    previous = None
    for step, (count, output) in enumerate(zip(running, outputs[1:].split(list(running)), strict=True)):
        if step == 0 or count < len(first):
            first, gates, cell = first[:count], gates[:count], cell[:count]
            admit, forget, candidate, emit = gates.chunk(4, 1)
        torch.addmm(bias, inputs[step:].index_select(0, first), from_input, out=gates)
        if previous is not None:
            gates.addmm_(previous[:count], from_output)
        gates.sigmoid_()
        cell.mul_(forget).addcmul_(admit, candidate, value=4).sub_(admit, alpha=2)
        previous = torch.addcmul(emit, emit, torch.sigmoid(cell, out=output), value=-2, out=output).neg_()
    return outputs
