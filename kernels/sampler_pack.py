"""Copies the weights and the conditioning into the sampler's padded half-precision buffers, in one launch."""

import triton
import triton.language as tl

from goodfast.kernels.launch import entry
from goodfast.kernels.pieces import load_rows, round_to_bfloat16, store_rows
from goodfast.kernels.sampler_attention import as_values
from goodfast.kernels.sampler_layout import FINISHED_SLICES, NEXT_TICKET, OVERFLOWED
from goodfast.kernels.sampler_tiles import STRIP, store_fragments
from goodfast.kernels.spans import quarantine

TILES_AT_ONCE = tl.constexpr(512)


@triton.jit
def pack_layer(
    targets, sources, index, first_unit, READ_SCALE: tl.constexpr, COUNT: tl.constexpr, RUN: tl.constexpr,
    PADDED: tl.constexpr, WIDTH: tl.constexpr, D: tl.constexpr, ALL_UNITS: tl.constexpr,
):  # fmt: skip
    """Pack 16 units of one layer, which is entry `index` of its stacked `sources`.

    The layer has COUNT runs of RUN units, such as its heads, and each run is padded to PADDED.
    """
    READING, WRITING, UNIT_BIAS, STREAM_BIAS = targets
    reading, unit_bias, writing, stream_bias = sources
    SIZE: tl.constexpr = COUNT * RUN
    unit, column = first_unit + tl.arange(0, STRIP), tl.arange(0, D)
    source = unit // PADDED * RUN + unit % PADDED
    real = (unit // PADDED < COUNT) & (unit % PADDED < RUN)
    mask, first = real[:, None] & (column < WIDTH)[None, :], index * SIZE * WIDTH
    matrix = tl.load(reading + first + source[:, None] * WIDTH + column[None, :], mask, 0.0).to(tl.float32)
    tl.store(READING + unit[:, None] + column[None, :] * ALL_UNITS, matrix * READ_SCALE)
    matrix = tl.load(writing + first + source[:, None] + column[None, :] * SIZE, mask, 0.0)
    tl.store(WRITING + unit[:, None] * D + column[None, :], matrix)
    tl.store(
        UNIT_BIAS + unit, tl.load(unit_bias + index * SIZE + source, real, 0.0).to(tl.float32) * READ_SCALE
    )
    if first_unit == 0:
        tl.store(STREAM_BIAS + column, tl.load(stream_bias + index * WIDTH + column, column < WIDTH, 0.0))


@triton.jit
def pack_weights(
    MATRICES, BIASES, ends, attention, mlp, layer, unit,
    WIDTH: tl.constexpr, D: tl.constexpr, HEAD: tl.constexpr, BLOCKS: tl.constexpr,
    ATTENTION: tl.constexpr, MLP: tl.constexpr, HEADS: tl.constexpr, HEAD_WIDTH: tl.constexpr,
):  # fmt: skip
    """Pack 16 units of a layer, from `unit` on, if the layer has that many."""
    UNITS: tl.constexpr = D + BLOCKS * (ATTENTION + MLP)
    block = tl.maximum(layer - 1, 0) // 2
    first = tl.where(layer == 0, 0, D + block * (ATTENTION + MLP) + (1 - layer % 2) * ATTENTION)
    targets = MATRICES + first, MATRICES + (UNITS + first) * D, BIASES + first, BIASES + UNITS + layer * D
    if layer == 0:
        if unit < D:
            pack_layer(targets, ends, block, unit, 1.0, 1, WIDTH, D, WIDTH, D, UNITS)
    elif layer % 2 == 1:
        if unit < ATTENTION:
            pack_layer(targets, attention, block, unit, 1.0, HEADS, HEAD_WIDTH, HEAD, WIDTH, D, UNITS)
    elif unit < MLP:
        # The MLP's units are halved, as `gelu_of_double` wants them.
        pack_layer(targets, mlp, block, unit, 0.5, 1, 4 * WIDTH, MLP, WIDTH, D, UNITS)


@triton.jit
def load_head(
    sources, block, head, row, real, DTYPE: tl.constexpr,
    HEAD: tl.constexpr, HEADS: tl.constexpr, HEAD_WIDTH: tl.constexpr, SCALE: tl.constexpr,
):  # fmt: skip
    """One head's keys in DTYPE, multiplied by the scores' scale, and its values in bfloat16."""
    K, k_stride, V, v_stride = sources
    first, column = (block * HEADS + head) * HEAD_WIDTH, tl.arange(0, HEAD)
    k = load_rows(K + first, k_stride, row, real & (head < HEADS), column, HEAD_WIDTH) * SCALE
    v = load_rows(V + first, v_stride, row, real & (head < HEADS), column, HEAD_WIDTH)
    # They are rounded first, so that what overflows is quarantined too.
    k, v = quarantine(k.to(DTYPE).to(tl.float32), round_to_bfloat16(v).to(tl.float32))
    return k.to(DTYPE), v.to(tl.bfloat16)


@triton.jit
def rank_tile(order, starts, stops, tile, tiles, QUERIES: tl.constexpr):
    """Enter this tile in `order`, which lists the tiles with the most keys first so that they start first."""
    keys = tl.load(stops + tile * QUERIES) - tl.load(starts + tile * QUERIES)
    ahead = tl.zeros([TILES_AT_ONCE], tl.int32)
    for first in range(0, tiles, TILES_AT_ONCE):
        other = first + tl.arange(0, TILES_AT_ONCE)
        exists = other < tiles
        other_keys = tl.load(stops + other * QUERIES, exists, 0) - tl.load(
            starts + other * QUERIES, exists, 0
        )
        ahead += (exists & ((other_keys > keys) | ((other_keys == keys) & (other < tile)))).to(tl.int32)
    tl.store(order + tl.sum(ahead, 0), tile)


@entry
def pack_kernel(
    MATRICES, BIASES, PACKED_MODULATION, PACKED_KV, PACKED_OWN, counters, order,
    in_weight, in_bias, query_weight, query_bias, mix_weight, mix_bias,
    up_weight, up_bias, down_weight, down_bias, out_weight, out_bias,
    MODULATION, modulation_stride, K, k_stride, V, v_stride, OWN_K, own_k_stride, OWN_V, own_v_stride,
    starts, stops, queries, slots, history, strips,
    WIDTH: tl.constexpr, D: tl.constexpr, HEAD: tl.constexpr, BLOCKS: tl.constexpr,
    ATTENTION: tl.constexpr, MLP: tl.constexpr, HEADS: tl.constexpr, HEAD_WIDTH: tl.constexpr,
    SCALE: tl.constexpr, SPARE: tl.constexpr, QUERIES: tl.constexpr, RESCUE: tl.constexpr,
):  # fmt: skip
    """Each program does one of three jobs: 16 units of a layer, 16 rows of a block, or a tile's bookkeeping.

    Zeros fill the queries up to `slots`, and SPARE rows before the history, so that the sampler's loads need
    no masks. With RESCUE, nothing is done unless the first pass has flagged an overflow in `counters`.
    """
    LAYER_PROGRAMS: tl.constexpr = (ATTENTION if ATTENTION > MLP else MLP) // STRIP
    KV_ROW: tl.constexpr = BLOCKS * 2 * ATTENTION
    DTYPE: tl.constexpr = MATRICES.dtype.element_ty
    program = tl.program_id(0)
    row_program = program - (1 + 2 * BLOCKS) * LAYER_PROGRAMS
    tile = row_program - strips * BLOCKS
    needed = tl.load(counters + OVERFLOWED) != 0 if RESCUE else True
    if needed:
        if row_program < 0:
            pack_weights(
                MATRICES, BIASES, (out_weight, out_bias, in_weight, in_bias),
                (query_weight, query_bias, mix_weight, mix_bias),
                (up_weight, up_bias, down_weight, down_bias),
                program // LAYER_PROGRAMS, program % LAYER_PROGRAMS * STRIP,
                WIDTH, D, HEAD, BLOCKS, ATTENTION, MLP, HEADS, HEAD_WIDTH,
            )  # fmt: skip
        elif tile < 0:
            block, first_row = row_program % BLOCKS, (row_program // BLOCKS).to(tl.int64) * STRIP
            row = first_row + tl.arange(0, STRIP)
            if first_row < slots:
                for part in range(4 * block, 4 * block + 4):
                    x = load_rows(
                        MODULATION + part * WIDTH,
                        modulation_stride,
                        row,
                        row < queries,
                        tl.arange(0, D),
                        WIDTH,
                    )
                    store_fragments(PACKED_MODULATION + first_row * (BLOCKS * 4 * D), part * D, x.to(DTYPE))
            key = row - SPARE
            for head in range(ATTENTION // HEAD):
                column = block * 2 * ATTENTION + head * HEAD
                k, v = load_head(
                    (K, k_stride, V, v_stride), block, head, key, (key >= 0) & (key < history),
                    DTYPE, HEAD, HEADS, HEAD_WIDTH, SCALE,
                )  # fmt: skip
                keys, within = PACKED_KV + column, tl.arange(0, HEAD)
                store_rows(keys, KV_ROW, row, key < history, within, HEAD, k)
                store_rows(as_values(keys) + ATTENTION, KV_ROW, row, key < history, within, HEAD, v)
                if OWN_K is not None:  # noqa: SIM102  (this is decided when compiling, the next when running)
                    if first_row < slots:
                        k, v = load_head(
                            (OWN_K, own_k_stride, OWN_V, own_v_stride), block, head, row, row < queries,
                            DTYPE, HEAD, HEADS, HEAD_WIDTH, SCALE,
                        )  # fmt: skip
                        store_fragments(PACKED_OWN + first_row * KV_ROW, column, k)
                        store_fragments(as_values(PACKED_OWN) + first_row * KV_ROW, column + ATTENTION, v)
        elif not RESCUE:
            rank_tile(order, starts, stops, tile, slots // QUERIES, QUERIES)
            tl.store(counters + FINISHED_SLICES + tile, 0)
            if tile == 0:
                tl.store(counters + OVERFLOWED, 0)
                tl.store(counters + NEXT_TICKET, 0)
