"""Launches the one-launch sampler, and the kernels that pack its inputs."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from goodfast.kernels.launch import indices, launch, rows, tiles
from goodfast.kernels.sampler_layout import RESCUE, SMALL_TILE, Layout, Tiling
from goodfast.kernels.sampler_loop import sample_kernel
from goodfast.kernels.sampler_pack import PACKED_AT_ONCE, pack_conditioning_kernel, pack_weights_kernel

SPARE_KEYS = 64  # the largest key tile: the walk's last one can start before row 0


def sample(
    layout: Layout,
    tiling: Tiling,
    weights: Sequence[Tensor],
    conditioning: Sequence[Any],
    start: Tensor,
    stop: Tensor,
    x: Tensor,
    table: Tensor,
) -> Tensor:
    """Run the table's steps from x, and return the last x̂⁰ in float32.

    `weights` are in the order of `pack_weights_kernel`. `conditioning` is the modulation, keys, values, own
    keys and own values; the last two may be None. All are packed on every call, so none can be stale.

    Operands are float16. A query that overflows them ends in NaN or infinity, and a second pass redoes it
    in bfloat16. That pass learns on the device whether it has work, so nothing waits for the host.
    """
    queries, history = len(x), len(conditioning[1])
    slots = tiles(queries, tiling.queries) * tiling.queries
    d, key_row = layout.columns, layout.blocks * 2 * layout.attention_units
    state = x.new_empty(slots, d, dtype=torch.float32)
    biases = state.new_empty(layout.units + (1 + 2 * layout.blocks) * d)
    overflowed = state.new_empty(1, dtype=torch.int32)
    packed = [
        state.new_empty(2, layout.units, d, dtype=torch.float16),
        state.new_empty(slots, layout.blocks * 4 * d, dtype=torch.float16),
        state.new_empty(SPARE_KEYS + history, key_row, dtype=torch.float16),
        None if conditioning[3] is None else state.new_empty(slots, key_row, dtype=torch.float16),
    ]
    weights = [w.contiguous() for w in weights]
    sources = [part for tensor in conditioning for part in rows(tensor)]
    initial, table = rows(x.float()), table.float().contiguous()
    start, stop = indices(start, stop)
    sizes, scale = layout.constants(), math.log2(math.e) * layout.head_width**-0.5
    heads = {"HEADS": layout.heads, "HEAD_WIDTH": layout.head_width}

    def run(tiling: Tiling, rescue: bool) -> None:
        matrices, *given = (t.view(torch.bfloat16) if rescue and t is not None else t for t in packed)
        runs = max(layout.attention_units, layout.mlp_units, d) // PACKED_AT_ONCE.value
        launch(
            pack_weights_kernel, (runs, 1 + 2 * layout.blocks), matrices, biases, overflowed, *weights,
            **sizes, **heads, RESCUE=rescue,
        )  # fmt: skip
        runs = tiles(max(slots, SPARE_KEYS + history), PACKED_AT_ONCE.value)
        launch(
            pack_conditioning_kernel, (runs, layout.blocks), *given, overflowed, *sources,
            queries, slots, history, **sizes, **heads, SCALE=scale, SPARE=SPARE_KEYS, RESCUE=rescue,
        )  # fmt: skip
        # Tiles with the most keys start first, so that the last ones to finish are short.
        every = tiling.queries
        order = (start[::every] - stop[::every]).argsort() if every > SMALL_TILE else None
        launch(
            sample_kernel, (slots // every,), state, *initial, matrices, biases, *given, overflowed, table,
            order, start, stop, queries, history, len(table),
            **sizes, GROUP=1 if rescue else layout.group, SPARE=SPARE_KEYS, RESCUE=rescue,
            QUERIES=every, KEYS=tiling.keys, UNITS=tiling.units,
            num_warps=tiling.warps, num_stages=tiling.stages, maxnreg=tiling.registers,
        )  # fmt: skip

    run(tiling, rescue=False)
    run(RESCUE, rescue=True)
    return state[:queries, : layout.width].contiguous()
