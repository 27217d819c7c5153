"""The step that a graph repeats: `denoiser.ddim_step`, arranged to move as little memory as it can."""

import torch
import torch.nn.functional as F
from torch import Tensor

from goodfast.good.denoiser import Weights
from goodfast.good.micro_batches import OPERANDS, MicroBatches
from goodfast.ops.adaln import adaln
from goodfast.ops.attention import cross_attention
from goodfast.reference.dense import gelu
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
        x = self.buffers["x"]
        with torch.autocast(x.device.type, enabled=False):
            clean = self._denoise(x.to(OPERANDS), self.row[:-2])
            x.mul_(self.row[-2]).addcmul_(clean, self.row[-1])

    def _denoise(self, x: Tensor, time: Tensor) -> Tensor:
        held, backend = self.buffers, self.backend
        w = Weights(*(held[name] for name in Weights._fields))
        # New every time: a plan cached on the spans in the warm-up would be stale in every replay.
        spans = Spans(held["ranges"][0], held["ranges"][1], held["ranges"][2], self.longest)
        y = F.linear(gelu(x), w.in_weight, (w.in_bias + time).to(OPERANDS))
        for n, (keys, values) in enumerate(zip(held["keys"], held["values"], strict=True)):
            gamma_a, beta_a, gamma_m, beta_m = held["modulation"][4 * n : 4 * n + 4]
            own = (held["own_keys"][n], held["own_values"][n]) if "own_keys" in held else None
            q = F.linear(adaln(y, gamma_a, beta_a, backend=backend), w.query_weight[n], w.query_bias[n])
            seen = cross_attention(q.unflatten(1, keys.shape[1:]), keys, values, spans, own, backend=backend)
            y += F.linear(seen.flatten(1), w.mix_weight[n], w.mix_bias[n])
            z = adaln(y, gamma_m, beta_m, backend=backend)
            # On a GPU this is GELU's tanh form inside the product, which saves a pass over the widest tensor.
            inner = torch._addmm_activation(w.up_bias[n], z, w.up_weight[n].T, use_gelu=True)
            y += F.linear(inner, w.down_weight[n], w.down_bias[n])
        self.tiled = ("tiles", "own_keys" in held) in spans.plans
        return F.linear(gelu(y), w.out_weight, w.out_bias)
