"""Launches the one-launch sampler, and the kernels that pack its inputs."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from goodfast.kernels.launch import binary_of, indices, is_only_compiling, launch, rows, tiles
from goodfast.kernels.sampler_layout import RESCUE, SMALL_TILE, Layout, Tiling, choose_slice, programs_at_once
from goodfast.kernels.sampler_loop import sample_kernel
from goodfast.kernels.sampler_pack import pack_kernel
from goodfast.kernels.sampler_tiles import STRIP

SPARE_KEYS = 64  # the largest key tile: the walk's last one can start before row 0


def launch_sampler(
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

    `weights` are in the order of `pack_kernel`. `conditioning` is the modulation, keys, values, own
    keys and own values; the last two may be None. All are packed on every call, so none can be stale.

    Operands are float16, and the softmax subtracts no maximum. A query for which either is out of range ends
    in NaN or infinity, and a second pass redoes it in bfloat16 with an ordinary softmax. That pass learns on
    the device whether it has work, so nothing waits for the host.
    """
    queries, history, steps = len(x), len(conditioning[1]), len(table)
    tile_count = tiles(queries, tiling.queries)
    slots, d, key_row = (
        tile_count * tiling.queries,
        layout.columns,
        layout.blocks * 2 * layout.attention_units,
    )
    out = x.new_empty(queries, layout.width, dtype=torch.float32)
    biases = out.new_empty(layout.units + (1 + 2 * layout.blocks) * d)
    counters, order = (out.new_empty(size, dtype=torch.int32) for size in (2 + tile_count, tile_count))
    packed = [
        out.new_empty(2, layout.units * d, dtype=torch.float16),
        out.new_empty(slots, layout.blocks * 4 * d, dtype=torch.float16),
        out.new_empty(SPARE_KEYS + history, key_row, dtype=torch.float16),
        None if conditioning[3] is None else out.new_empty(slots, key_row, dtype=torch.float16),
    ]
    weights = [w.contiguous() for w in weights]
    sources = [part for tensor in conditioning for part in rows(tensor)]
    initial, table, spans = rows(x.float()), table.float().contiguous(), indices(start, stop)
    weight_programs = (1 + 2 * layout.blocks) * (max(layout.attention_units, layout.mlp_units) // STRIP.value)
    strips = tiles(max(slots, SPARE_KEYS + history), STRIP.value)
    pack_programs = weight_programs + strips * layout.blocks + tile_count

    def run(tiling: Tiling, rescue: bool) -> None:
        matrices, *given = (t.view(torch.bfloat16) if rescue and t is not None else t for t in packed)
        shared = {**layout.constants(), "SPARE": SPARE_KEYS, "QUERIES": tiling.queries, "RESCUE": rescue}
        launch(
            pack_kernel, (pack_programs,), matrices, biases, *given, counters, order,
            *weights, *sources, *spans, queries, slots, history, strips, **shared,
            HEADS=layout.heads, HEAD_WIDTH=layout.head_width,
            SCALE=math.log2(math.e) * layout.head_width**-0.5,
        )  # fmt: skip
        arguments = (
            out, *initial, matrices, biases, *given, counters, order, table, *spans, queries, history, steps,
        )  # fmt: skip
        options = shared | {
            "GROUP": tiling.heads, "KEYS": tiling.keys, "UNITS": tiling.units,
            "num_warps": tiling.warps, "num_stages": tiling.stages, "maxnreg": tiling.registers,
        }  # fmt: skip
        slice_steps = steps  # small tiles are chosen only for calls that nearly fit the card at once
        if tiling.queries != SMALL_TILE and not is_only_compiling():
            binary = binary_of(sample_kernel, *arguments, steps, **options)
            slice_steps = choose_slice(tiling, queries, steps, programs_at_once(tiling, x.device, binary))
        grid = (tiles(queries, tiling.queries) * tiles(steps, slice_steps),)
        launch(sample_kernel, grid, *arguments, slice_steps, **options)

    run(tiling, rescue=False)
    run(RESCUE, rescue=True)
    return out
