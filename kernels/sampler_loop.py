"""The reverse loop in one kernel. Queries never see each other, so a tile of them needs no other program."""

import triton
import triton.language as tl

from goodfast.kernels.launch import entry
from goodfast.kernels.pieces import INF, dot, load_rows, normalise, quick_gelu
from goodfast.kernels.spans import LOWEST, load_spans, plan_walk, sees, softmax_step, walk_top


@triton.jit
def grid_of(ROWS: tl.constexpr, COLUMNS: tl.constexpr, STRIDE: tl.constexpr):
    return tl.arange(0, ROWS)[:, None] * STRIDE + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def read_units(z, weights, first, COUNT: tl.constexpr):
    """The value of COUNT units, from a half-precision stream z."""
    READ, _, BIASES = weights
    matrix = tl.load(READ + first * z.shape[1] + grid_of(COUNT, z.shape[1], z.shape[1]))
    return (
        dot(z, tl.trans(matrix), None, matrix.dtype) + tl.load(BIASES + first + tl.arange(0, COUNT))[None, :]
    )


@triton.jit
def write_units(y, units, weights, first):
    """The stream y, after these units have added to it."""
    matrix = tl.load(weights[1] + first * y.shape[1] + grid_of(units.shape[1], y.shape[1], y.shape[1]))
    return dot(units, matrix, y, matrix.dtype)


@triton.jit
def modulate(y, MODULATION, STRIDE: tl.constexpr, WIDTH: tl.constexpr):
    gamma = MODULATION + grid_of(y.shape[0], y.shape[1], STRIDE)
    normal, _ = normalise(y, WIDTH)
    z = normal * tl.load(gamma).to(tl.float32) + tl.load(gamma + y.shape[1]).to(tl.float32)
    return z.to(MODULATION.dtype.element_ty)


@triton.jit
def head_grid(ROWS: tl.constexpr, GROUP: tl.constexpr, HEAD: tl.constexpr, STRIDE: tl.constexpr):
    """Offsets [GROUP, ROWS, HEAD], without the first axis for a single head."""
    offsets = grid_of(ROWS, HEAD, STRIDE)
    if GROUP > 1:
        offsets = tl.arange(0, GROUP)[:, None, None] * HEAD + offsets[None, :, :]
    return offsets


@triton.jit
def attend(
    q, KV, OWN, offset, start, stop, length, route,
    GROUP: tl.constexpr, KEYS: tl.constexpr, STRIDE: tl.constexpr, VALUES: tl.constexpr,
):  # fmt: skip
    """q is [queries, GROUP · head width]. Its keys lie `offset` into a row, and its values VALUES further."""
    QUERIES: tl.constexpr = q.shape[0]
    HEAD: tl.constexpr = q.shape[1] // GROUP
    DTYPE: tl.constexpr = KV.dtype.element_ty
    q = q.to(DTYPE)
    if GROUP > 1:
        q = tl.trans(tl.reshape(q, QUERIES, GROUP, HEAD), 1, 0, 2)
        best = tl.full([GROUP, QUERIES], LOWEST, tl.float32)
    else:
        best = tl.full([QUERIES], LOWEST, tl.float32)
    LAST: tl.constexpr = len(q.shape) - 1
    if OWN is None:
        total = tl.full(best.shape, 0.0, tl.float32)
        mixed = tl.full(q.shape, 0.0, tl.float32)
    else:
        own = OWN + offset + head_grid(QUERIES, GROUP, HEAD, STRIDE)
        best = tl.sum(q.to(tl.float32) * tl.load(own).to(tl.float32), LAST)
        total = 1 + best * 0.0  # NaN if the score is
        mixed = tl.load(own + VALUES).to(tl.float32)

    tile = head_grid(KEYS, GROUP, HEAD, STRIDE)
    for walked in range(0, length, KEYS):
        first = walk_top(route, walked) - KEYS
        keys = KV + (offset + first.to(tl.int64) * STRIDE) + tile
        k, v = tl.load(keys), tl.load(keys + VALUES)
        scores = dot(q, tl.trans(k, 0, 2, 1) if GROUP > 1 else tl.trans(k), None, DTYPE)
        scores = tl.where(sees(start, stop, first + tl.arange(0, KEYS)), scores, -INF)
        weights, fade, best, total = softmax_step(scores, best, total)
        mixed = dot(weights, v, mixed * fade, DTYPE)
    seen = (mixed * tl.expand_dims(1 / total, LAST)).to(DTYPE)
    if GROUP > 1:
        seen = tl.reshape(tl.trans(seen, 1, 0, 2), QUERIES, GROUP * HEAD)
    return seen


@triton.jit
def is_broken(STATE, QUERIES: tl.constexpr, D: tl.constexpr):
    """Which rows of the state hold a NaN or an infinity."""
    return tl.sum(tl.load(STATE + grid_of(QUERIES, D, D)) * 0.0, 1) != 0


@entry
def sample_kernel(
    STATE, X, x_stride, MATRICES, BIASES, MODULATION, KV, OWN, overflowed, table, order, starts, stops,
    queries, history, steps,
    WIDTH: tl.constexpr, D: tl.constexpr, HEAD: tl.constexpr, BLOCKS: tl.constexpr,
    ATTENTION: tl.constexpr, MLP: tl.constexpr, GROUP: tl.constexpr, SPARE: tl.constexpr,
    QUERIES: tl.constexpr, KEYS: tl.constexpr, UNITS: tl.constexpr, RESCUE: tl.constexpr,
):  # fmt: skip
    """Leaves the last x̂⁰ in STATE, and zeros for padding. With RESCUE, it redoes only the broken rows."""
    ALL_UNITS: tl.constexpr = D + BLOCKS * (ATTENTION + MLP)
    KV_ROW: tl.constexpr = BLOCKS * 2 * ATTENTION
    PIECE: tl.constexpr = D if D < UNITS else UNITS
    weights = MATRICES, MATRICES + ALL_UNITS * D, BIASES
    stream_biases = BIASES + ALL_UNITS
    column = tl.arange(0, D)

    first_query = (tl.program_id(0) if order is None else tl.load(order + tl.program_id(0))).to(
        tl.int64
    ) * QUERIES
    query = first_query + tl.arange(0, QUERIES)
    state = STATE + first_query * D
    modulation = MODULATION + first_query * (BLOCKS * 4 * D)
    start, stop = load_spans(starts, stops, query, query < queries, history)
    active = stop > start if OWN is None else query < queries
    if RESCUE:
        active &= is_broken(state, QUERIES, D)
        tl.debug_barrier()
    x = load_rows(X, x_stride, query, active, column, WIDTH)
    tl.store(state + grid_of(QUERIES, D, D), x, active[:, None] if RESCUE else None)
    length, _, route = plan_walk(start, tl.where(active, stop, start), KEYS)

    # x waits in memory during a step, and nothing is hoisted out of the loops: registers are the limit.
    for step in tl.range(steps * tl.max(active.to(tl.int32), 0), disable_licm=True):
        row = table + step * (WIDTH + 2)
        time = tl.load(row + column, column < WIDTH, 0.0) + tl.load(stream_biases + column)
        y = tl.broadcast_to(time[None, :], QUERIES, D)
        tl.debug_barrier()  # other threads stored this x
        for unit in tl.range(0, D, PIECE, num_stages=1):
            y = write_units(y, quick_gelu(tl.load(state + unit + grid_of(QUERIES, PIECE, D))), weights, unit)

        for block in tl.range(BLOCKS, disable_licm=True):
            first = D + block * (ATTENTION + MLP)
            z = modulate(y, modulation + block * 4 * D, BLOCKS * 4 * D, WIDTH)
            y += tl.load(stream_biases + (2 * block + 1) * D + column)[None, :]
            for unit in range(0, ATTENTION, GROUP * HEAD):
                seen = attend(
                    read_units(z, weights, first + unit, GROUP * HEAD),
                    KV + SPARE * KV_ROW, None if OWN is None else OWN + first_query * KV_ROW,
                    block * 2 * ATTENTION + unit, start, stop, length, route, GROUP, KEYS, KV_ROW, ATTENTION,
                )  # fmt: skip
                y = write_units(y, seen, weights, first + unit)

            z = modulate(y, modulation + (block * 4 + 2) * D, BLOCKS * 4 * D, WIDTH)
            y += tl.load(stream_biases + (2 * block + 2) * D + column)[None, :]
            for unit in range(0, MLP, UNITS):
                inner = quick_gelu(read_units(z, weights, first + ATTENTION + unit, UNITS))
                y = write_units(y, inner, weights, first + ATTENTION + unit)

        z = quick_gelu(y).to(MATRICES.dtype.element_ty)
        keep, take = tl.load(row + WIDTH), tl.load(row + WIDTH + 1)
        for unit in tl.range(0, D, PIECE, num_stages=1):
            piece = state + unit + grid_of(QUERIES, PIECE, D)
            tl.store(
                piece, keep * tl.load(piece) + take * read_units(z, weights, unit, PIECE), active[:, None]
            )

    if not RESCUE:
        tl.debug_barrier()
        tl.store(overflowed, 1, tl.max(is_broken(state, QUERIES, D).to(tl.int32), 0) != 0)
