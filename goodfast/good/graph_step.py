"""The step that a graph repeats: `denoiser.ddim_step`, on buffers of its own."""

import torch
from torch import Tensor

from goodfast.good.denoiser import Conditioning, Weights, ddim_step
from goodfast.good.micro_batches import MicroBatches
from goodfast.reference.spans import Spans


class Step:
    """One reverse step, in place, on buffers whose addresses never change. `row` is its row of the table."""

    def __init__(self, batches: MicroBatches, backend: str) -> None:
        self.buffers = {name: part[0].clone() for name, part in batches.parts.items()}
        self.row = self.buffers["table"][0].clone()
        self.longest, self.backend = batches.longest, backend
        self.tiled = False  # whether attention fell back to the reference, which plans its tiles on the host

    @property
    def nbytes(self) -> int:
        return sum(buffer.nbytes for buffer in self.buffers.values())

    def __call__(self) -> None:
        held = self.buffers
        # New every time: a plan cached on the spans in the warm-up would be stale in every replay.
        spans = Spans(held["ranges"][0], held["ranges"][1], held["ranges"][2], self.longest)

        def by_row(name: str) -> Tensor:
            """The buffers hold each block's rows in one run."""
            return held[name].transpose(0, 1)

        own = (by_row("own_keys"), by_row("own_values")) if "own_keys" in held else None
        modulation = by_row("modulation").unflatten(1, (-1, 4))
        given = Conditioning(modulation, by_row("keys"), by_row("values"), spans, own)
        weights = Weights(*(held[name] for name in Weights._fields))
        with torch.autocast(held["x"].device.type, enabled=False):
            held["x"].copy_(ddim_step(weights, given, held["x"], self.row, self.backend))
        self.tiled = ("tiles", own is not None) in spans.plans
