"""Copies the weights and the conditioning into the sampler's padded half-precision buffers.

With RESCUE, each kernel does nothing unless the first pass has set `overflowed`.
"""

import triton
import triton.language as tl

from goodfast.kernels.launch import entry
from goodfast.kernels.pieces import load_rows, store_rows
from goodfast.kernels.spans import quarantine

PACKED_AT_ONCE = tl.constexpr(16)


@triton.jit
def unpadded(unit, COUNT: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr):
    """Where a unit comes from, and whether it does, once COUNT runs of WIDTH are padded to PADDED each."""
    return unit // PADDED * WIDTH + unit % PADDED, (unit // PADDED < COUNT) & (unit % PADDED < WIDTH)


@triton.jit
def pack_layer(
    targets, sources, index,
    COUNT: tl.constexpr, RUN: tl.constexpr, PADDED: tl.constexpr, WIDTH: tl.constexpr, D: tl.constexpr,
):  # fmt: skip
    """This program's units of one layer, which is entry `index` of its stacked `sources`."""
    READ, WRITE, UNIT_BIAS, STREAM_BIAS = targets
    read, unit_bias, write, stream_bias = sources
    SIZE: tl.constexpr = COUNT * RUN
    unit = tl.program_id(0) * PACKED_AT_ONCE + tl.arange(0, PACKED_AT_ONCE)
    source, real = unpadded(unit, COUNT, RUN, PADDED)
    column = tl.arange(0, D)
    mask = real[:, None] & (column < WIDTH)[None, :]
    place = unit[:, None] * D + column[None, :]
    first = index * SIZE * WIDTH
    tl.store(READ + place, tl.load(read + first + source[:, None] * WIDTH + column[None, :], mask, 0.0))
    tl.store(WRITE + place, tl.load(write + first + source[:, None] + column[None, :] * SIZE, mask, 0.0))
    tl.store(UNIT_BIAS + unit, tl.load(unit_bias + index * SIZE + source, real, 0.0))
    if tl.program_id(0) == 0:
        tl.store(STREAM_BIAS + column, tl.load(stream_bias + index * WIDTH + column, column < WIDTH, 0.0))


@entry
def pack_weights_kernel(
    MATRICES, BIASES, overflowed,
    in_weight, in_bias, query_weight, query_bias, mix_weight, mix_bias,
    up_weight, up_bias, down_weight, down_bias, out_weight, out_bias,
    WIDTH: tl.constexpr, D: tl.constexpr, HEAD: tl.constexpr, BLOCKS: tl.constexpr,
    ATTENTION: tl.constexpr, MLP: tl.constexpr, HEADS: tl.constexpr, HEAD_WIDTH: tl.constexpr,
    RESCUE: tl.constexpr,
):  # fmt: skip
    """The grid is (runs of units, layers)."""
    UNITS: tl.constexpr = D + BLOCKS * (ATTENTION + MLP)
    layer = tl.program_id(1)
    block = tl.maximum(layer - 1, 0) // 2
    first = tl.where(layer == 0, 0, D + block * (ATTENTION + MLP) + (1 - layer % 2) * ATTENTION)
    size = tl.where(layer == 0, D, tl.where(layer % 2 == 1, ATTENTION, MLP))
    if RESCUE:
        size *= tl.load(overflowed)
    else:
        tl.store(overflowed, 0, (layer == 0) & (tl.program_id(0) == 0))
    targets = MATRICES + first * D, MATRICES + (UNITS + first) * D, BIASES + first, BIASES + UNITS + layer * D
    if tl.program_id(0) * PACKED_AT_ONCE < size:
        if layer == 0:
            pack_layer(targets, (out_weight, out_bias, in_weight, in_bias), block, 1, WIDTH, D, WIDTH, D)
        elif layer % 2 == 1:
            attention = query_weight, query_bias, mix_weight, mix_bias
            pack_layer(targets, attention, block, HEADS, HEAD_WIDTH, HEAD, WIDTH, D)
        else:
            pack_layer(
                targets, (up_weight, up_bias, down_weight, down_bias), block, 1, 4 * WIDTH, MLP, WIDTH, D
            )


@triton.jit
def pack_keys(
    PACKED, K, k_stride, V, v_stride, row, real, room,
    HEAD: tl.constexpr, BLOCKS: tl.constexpr, ATTENTION: tl.constexpr, HEADS: tl.constexpr,
    HEAD_WIDTH: tl.constexpr, SCALE: tl.constexpr,
):  # fmt: skip
    """One block's keys and values, into rows [blocks, 2, ATTENTION]. Keys take the scores' scale."""
    block, column = tl.program_id(1), tl.arange(0, HEAD)
    for head in range(ATTENTION // HEAD):
        source = (block * HEADS + head) * HEAD_WIDTH
        k = load_rows(K + source, k_stride, row, real & (head < HEADS), column, HEAD_WIDTH) * SCALE
        v = load_rows(V + source, v_stride, row, real & (head < HEADS), column, HEAD_WIDTH)
        # Rounded first, so that what overflows is quarantined too.
        k, v = k.to(PACKED.dtype.element_ty), v.to(PACKED.dtype.element_ty)
        k, v = quarantine(k.to(tl.float32), v.to(tl.float32))
        target = PACKED + block * (2 * ATTENTION) + head * HEAD
        store_rows(target, BLOCKS * 2 * ATTENTION, row, room, column, HEAD, k)
        store_rows(target + ATTENTION, BLOCKS * 2 * ATTENTION, row, room, column, HEAD, v)


@entry
def pack_conditioning_kernel(
    PACKED_MODULATION, PACKED_KV, PACKED_OWN, overflowed, MODULATION, modulation_stride,
    K, k_stride, V, v_stride, OWN_K, own_k_stride, OWN_V, own_v_stride, queries, slots, history,
    WIDTH: tl.constexpr, D: tl.constexpr, HEAD: tl.constexpr, BLOCKS: tl.constexpr,
    ATTENTION: tl.constexpr, MLP: tl.constexpr, HEADS: tl.constexpr, HEAD_WIDTH: tl.constexpr,
    SCALE: tl.constexpr, SPARE: tl.constexpr, RESCUE: tl.constexpr,
):  # fmt: skip
    """The grid is (runs of rows, blocks). Zeros fill the queries up to `slots`, and SPARE rows before the
    history, so that the sampler's loads need no masks.
    """
    needed = tl.load(overflowed) != 0 if RESCUE else True
    if needed:
        row = tl.program_id(0) * PACKED_AT_ONCE + tl.arange(0, PACKED_AT_ONCE)
        column = tl.arange(0, D)
        for part in range(4 * tl.program_id(1), 4 * tl.program_id(1) + 4):
            x = load_rows(MODULATION + part * WIDTH, modulation_stride, row, row < queries, column, WIDTH)
            store_rows(PACKED_MODULATION + part * D, BLOCKS * 4 * D, row, row < slots, column, D, x)
        key = row - SPARE
        pack_keys(
            PACKED_KV + SPARE * BLOCKS * 2 * ATTENTION, K, k_stride, V, v_stride,
            key, (key >= 0) & (key < history), key < history,
            HEAD, BLOCKS, ATTENTION, HEADS, HEAD_WIDTH, SCALE,
        )  # fmt: skip
        if OWN_K is not None:
            pack_keys(
                PACKED_OWN, OWN_K, own_k_stride, OWN_V, own_v_stride,
                row, row < queries, row < slots, HEAD, BLOCKS, ATTENTION, HEADS, HEAD_WIDTH, SCALE,
            )  # fmt: skip
