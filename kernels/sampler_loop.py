"""The reverse loop in one kernel. Queries never see each other, so a tile of them needs no other tile."""

import triton
import triton.language as tl

from goodfast.kernels.launch import entry
from goodfast.kernels.pieces import dot, gelu_of_double, load_rows, locate, normalise, store_rows
from goodfast.kernels.sampler_attention import attend_shifted, attend_unshifted, by_head
from goodfast.kernels.sampler_layout import FINISHED_SLICES, NEXT_TICKET, OVERFLOWED
from goodfast.kernels.sampler_tiles import join_columns, load_fragments, offsets, split_columns
from goodfast.kernels.spans import load_spans, plan_walk


@triton.jit
def load_reading(weights, first, D: tl.constexpr, COUNT: tl.constexpr, ALL_UNITS: tl.constexpr):
    """The matrix [D, COUNT] and the biases with which COUNT units read the stream."""
    READING, _, BIASES = weights
    return tl.load(READING + first + offsets(D, COUNT, ALL_UNITS)), tl.load(
        BIASES + first + tl.arange(0, COUNT)
    )


@triton.jit
def read_units(z, reading):
    """The units' values, from the stream z and the result of `load_reading`."""
    matrix, bias = reading
    return dot(z, matrix, tl.broadcast_to(bias[None, :], z.shape[0], matrix.shape[1]), matrix.dtype)


@triton.jit
def load_writing(weights, first, D: tl.constexpr, COUNT: tl.constexpr):
    """The matrix [COUNT, D] with which COUNT units add to the stream."""
    return tl.load(weights[1] + first * D + offsets(COUNT, D, D))


@triton.jit
def write_units(y, units, writing):
    """The stream y, after these units have added to it through the result of `load_writing`."""
    return dot(units, writing, y, writing.dtype)


@triton.jit
def load_modulation(MODULATION, layer, QUERIES: tl.constexpr, D: tl.constexpr, ROW: tl.constexpr):
    """γ and β of one layer. Each block has two layers."""
    gamma = load_fragments(MODULATION, 2 * layer * D, QUERIES, D, ROW)
    return gamma, load_fragments(MODULATION, (2 * layer + 1) * D, QUERIES, D, ROW)


@triton.jit
def modulate(y, modulation, WIDTH: tl.constexpr):
    """AdaLN of the stream, in the operands' dtype."""
    gamma, beta = modulation
    normal, _ = normalise(y, WIDTH)
    if gamma.dtype.is_fp16():  # one instruction then serves two entries
        z = tl.fma(normal.to(tl.float16), gamma, beta)
    else:
        z = (normal * gamma.to(tl.float32) + beta.to(tl.float32)).to(gamma.dtype)
    return z


@triton.jit
def is_broken(x):
    """Which rows hold a NaN or an infinity."""
    return tl.sum(x * 0.0, 1) != 0


@triton.jit
def claim_work(counters, order, tiles):
    """The next tile to work on and the number of its slices that came before, once those have finished.

    Work is handed out in the order in which programs really start. So whatever a program waits for is
    already running, and the wait always ends.
    """
    ticket = tl.atomic_add(counters + NEXT_TICKET, 1, sem="relaxed")
    tile, earlier_slices = tl.load(order + ticket % tiles), ticket // tiles
    while tl.atomic_add(counters + FINISHED_SLICES + tile, 0, sem="acquire") < earlier_slices:
        pass
    tl.debug_barrier()
    return tile, earlier_slices


@triton.jit
def add_attention(
    y, z, reading, weights, first, KV, OWN, column, walk,
    HEAD: tl.constexpr, KEYS: tl.constexpr, ROW: tl.constexpr, VALUES: tl.constexpr, RESCUE: tl.constexpr,
):  # fmt: skip
    """The stream y, after one group of heads has read z, attended, and added its result."""
    q = read_units(z, reading)
    PARTS: tl.constexpr = len(by_head(q, HEAD))
    COUNT: tl.constexpr = q.shape[1] // PARTS
    writing = ()
    for n in tl.static_range(PARTS):  # these arrive while the keys are walked
        writing += (load_writing(weights, first + n * COUNT, y.shape[1], COUNT),)
    if RESCUE:
        seen = attend_shifted(q, KV, OWN, column, walk, KEYS, ROW, VALUES)
    else:
        seen = attend_unshifted(q, KV, OWN, column, walk, HEAD, KEYS, ROW, VALUES)
    for n in tl.static_range(PARTS):
        y = write_units(y, seen[n], writing[n])
    return y


@entry
def sample_kernel(
    OUT, X, x_stride, MATRICES, BIASES, MODULATION, KV, OWN, counters, order, table, starts, stops,
    queries, history, steps, slice_steps,
    WIDTH: tl.constexpr, D: tl.constexpr, HEAD: tl.constexpr, BLOCKS: tl.constexpr,
    ATTENTION: tl.constexpr, MLP: tl.constexpr, GROUP: tl.constexpr, SPARE: tl.constexpr,
    QUERIES: tl.constexpr, KEYS: tl.constexpr, UNITS: tl.constexpr, RESCUE: tl.constexpr,
):  # fmt: skip
    """Take one tile of queries through `slice_steps` steps. The last slice leaves x̂⁰ in OUT, 0 for padding.

    `sampler_layout` explains the sizes and `counters`. With RESCUE, only broken rows of OUT are redone.
    Loads are written well before their use, since a tile mostly waits for memory.
    """
    ALL_UNITS: tl.constexpr = D + BLOCKS * (ATTENTION + MLP)
    KV_ROW: tl.constexpr = BLOCKS * 2 * ATTENTION
    MODULATION_ROW: tl.constexpr = BLOCKS * 4 * D
    PIECE: tl.constexpr = D if D <= 64 else 8192 // D  # the columns of x whose weights are loaded together
    weights = MATRICES, MATRICES + ALL_UNITS * D, BIASES
    stream_biases = BIASES + ALL_UNITS
    column = tl.arange(0, D)

    if RESCUE:
        tile, earlier_slices = tl.program_id(0), 0
    else:
        tile, earlier_slices = claim_work(counters, order, tl.cdiv(queries, QUERIES))
    first_query = tile.to(tl.int64) * QUERIES
    query = first_query + tl.arange(0, QUERIES)
    modulation = MODULATION + first_query * MODULATION_ROW
    start, stop = load_spans(starts, stops, query, query < queries, history)
    active = stop > start if OWN is None else query < queries
    if RESCUE:
        active &= is_broken(load_rows(OUT, WIDTH, query, active, column, WIDTH))
    x = load_rows(X, x_stride, query, active, column, WIDTH)
    if earlier_slices > 0:  # another processor wrote this x, so it is read past this one's cache
        parked, is_parked = locate(OUT, WIDTH, query, active, column, WIDTH)
        x = tl.load(parked, is_parked, 0.0, cache_modifier=".cg")
    length, _, route = plan_walk(start, tl.where(active, stop, start), KEYS)
    walk = start, stop, length, route

    # Registers are the limit, so the compiler is told to hoist nothing out of these loops.
    end_step = tl.minimum((earlier_slices + 1) * slice_steps, steps) * tl.max(active.to(tl.int32), 0)
    for step in tl.range(earlier_slices * slice_steps, end_step, disable_licm=True):
        if PIECE < D:  # without a barrier, both projections would stay in shared memory, and not fit
            tl.debug_barrier()
        row = table + step * (WIDTH + 2)
        time = tl.load(row + column, column < WIDTH, 0.0) + tl.load(stream_biases + column)
        y = tl.broadcast_to(time[None, :], QUERIES, D)
        pieces = split_columns(gelu_of_double(0.5 * x), D // PIECE)
        for n in tl.static_range(D // PIECE):
            y = write_units(y, pieces[n], load_writing(weights, n * PIECE, D, PIECE))

        for block in tl.range(BLOCKS, disable_licm=True):
            first = D + block * (ATTENTION + MLP)
            gamma_beta = load_modulation(modulation, 2 * block, QUERIES, D, MODULATION_ROW)
            if ATTENTION == GROUP * HEAD:
                reading = load_reading(weights, first, D, ATTENTION, ALL_UNITS)
            z = modulate(y, gamma_beta, WIDTH)
            for unit in range(0, ATTENTION, GROUP * HEAD):
                if ATTENTION > GROUP * HEAD:
                    reading = load_reading(weights, first + unit, D, GROUP * HEAD, ALL_UNITS)
                y = add_attention(
                    y, z, reading, weights, first + unit,
                    KV + SPARE * KV_ROW, None if OWN is None else OWN + first_query * KV_ROW,
                    block * 2 * ATTENTION + unit, walk, HEAD, KEYS, KV_ROW, ATTENTION, RESCUE,
                )  # fmt: skip

            gamma_beta = load_modulation(modulation, 2 * block + 1, QUERIES, D, MODULATION_ROW)
            mlp_bias = tl.load(stream_biases + (2 * block + 2) * D + column)
            y += tl.load(stream_biases + (2 * block + 1) * D + column)[None, :]
            z = modulate(y, gamma_beta, WIDTH)
            y += mlp_bias[None, :]
            for unit in range(0, MLP, UNITS):
                halved = read_units(z, load_reading(weights, first + ATTENTION + unit, D, UNITS, ALL_UNITS))
                writing = load_writing(weights, first + ATTENTION + unit, D, UNITS)
                y = write_units(y, gelu_of_double(halved), writing)

        z = gelu_of_double(0.5 * y).to(MATRICES.dtype.element_ty)
        clean = ()
        for n in tl.static_range(D // PIECE):
            clean += (read_units(z, load_reading(weights, n * PIECE, D, PIECE, ALL_UNITS)),)
        x = tl.load(row + WIDTH) * x + tl.load(row + WIDTH + 1) * join_columns(clean)

    x = tl.where(active[:, None], x, 0.0)
    store_rows(OUT, WIDTH, query, active if RESCUE else query < queries, column, WIDTH, x)
    if not RESCUE:
        tl.store(counters + OVERFLOWED, 1, tl.max(is_broken(x).to(tl.int32), 0) != 0)
        tl.debug_barrier()  # every thread has stored its part of x
        tl.atomic_add(counters + FINISHED_SLICES + tile, 1, sem="release")
