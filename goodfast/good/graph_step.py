"""The step that a graph repeats: `denoiser.ddim_step`, on buffers of its own."""

import torch
from torch import Tensor

from goodfast.good.denoiser import Conditioning, Weights, ddim_step
from goodfast.good.micro_batches import MicroBatches
from goodfast.reference.spans import Spans


class StaticStep:
    """One reverse step, which updates x in place, on buffers whose addresses never change.

    Attributes:
        buffers: one micro-batch of each part of `MicroBatches`, by the same names.
        row: the step's row of the DDIM table. The runner overwrites it before each step.
        plans_on_host: whether the last call's attention fell back to PyTorch, which no graph can capture.
    """

    def __init__(self, batches: MicroBatches, backend: str) -> None:
        self.buffers = {name: part[0].clone() for name, part in batches.parts.items()}
        self.row = self.buffers["table"][0].clone()
        self.longest, self.backend = batches.longest, backend
        self.plans_on_host = False

    @property
    def nbytes(self) -> int:
        """The size of the buffers."""
        return sum(buffer.nbytes for buffer in self.buffers.values())

    def __call__(self) -> None:
        """Queue the step."""
        held = self.buffers
        # The spans are made afresh, since a plan that the warm-up cached on them would be stale in a replay.
        spans = Spans(held["ranges"][0], held["ranges"][1], held["ranges"][2], self.longest)

        def by_row(name: str) -> Tensor:
            """A buffer is [blocks, rows, ...], and the denoiser wants [rows, blocks, ...]."""
            return held[name].transpose(0, 1)

        own = (by_row("own_keys"), by_row("own_values")) if "own_keys" in held else None
        modulation = by_row("modulation").unflatten(1, (-1, 4))
        given = Conditioning(modulation, by_row("keys"), by_row("values"), spans, own)
        weights = Weights(*(held[name] for name in Weights._fields))
        with torch.autocast(held["x"].device.type, enabled=False):
            held["x"].copy_(ddim_step(weights, given, held["x"], self.row, self.backend))
        self.plans_on_host = ("tiles", own is not None) in spans.plans
