"""Lays the real answers of a padded batch end to end, and describes the result, in one launch."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from goodfast.kernels.launch import entry, launch, padded, rows, tiles
from goodfast.kernels.pieces import load_rows, store_rows

STEPS = tl.constexpr(32)  # of one student, in one loop turn
COUNTED_AT_ONCE = tl.constexpr(2048)
MOST_PROGRAMS = 256  # each counts the whole mask for itself


@triton.jit
def is_real(mask, token, exists):
    """With no mask, every token that exists is real."""
    return exists if mask is None else tl.load(mask + token, exists, 0) != 0


@triton.jit
def count_real(mask, begin, end):
    """How many of the tokens from `begin` to `end` are real."""
    counts = tl.zeros([COUNTED_AT_ONCE], tl.int32)
    for first in range(begin, end, COUNTED_AT_ONCE):
        token = first + tl.arange(0, COUNTED_AT_ONCE)
        counts += is_real(mask, token, token < end).to(tl.int32)
    return tl.sum(counts, 0)


@entry
def packing_kernel(
    OUT, X, x_stride, mask, sources, starts, places, stops, reals, windows, firsts,
    students, length, students_a_program, WIDTH: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Each program moves a few consecutive students. The padding of all students follows the real tokens."""
    first_student = tl.program_id(0) * students_a_program
    placed = count_real(mask, 0, first_student * length)
    all_real = placed + count_real(mask, first_student * length, students * length)
    for student in range(first_student, tl.minimum(first_student + students_a_program, students)):
        start = placed
        tl.store(firsts + student, start)
        for first_step in range(0, length, STEPS):
            step = first_step + tl.arange(0, STEPS)
            token, exists = student * length + step, step < length
            real = is_real(mask, token, exists)
            real_before = placed + tl.cumsum(real.to(tl.int32), 0) - real.to(tl.int32)
            place = tl.where(real, real_before, all_real + token - real_before)
            tl.store(sources + place, token, exists)
            tl.store(starts + place, tl.where(real, start, place), exists)
            tl.store(places + place, place, exists)
            tl.store(stops + place, place + real.to(tl.int32), exists)
            tl.store(reals + place, real, exists)
            tl.store(windows + place, tl.where(real, student, 0), exists)
            for first_column in range(0, WIDTH, COLUMNS):
                column = first_column + tl.arange(0, COLUMNS)
                x = load_rows(X, x_stride, token, real, column, WIDTH)
                store_rows(OUT, WIDTH, place, exists, column, WIDTH, x)
            placed += tl.sum(real.to(tl.int32), 0)


def pack(x: Tensor, mask: Tensor | None, dtype: torch.dtype) -> tuple[Tensor, ...]:
    """Pack x [students, length, width] by a bool mask [students, length].

    Returns:
        For each packed token: its row of x in `dtype`, with zeros for padding; its place in the flattened
        mask; its student's first token; its own place; one past the last token that it sees; whether it is
        real; and its student. Then each student's first token.
    """
    students, length, width = x.shape
    tokens, each = students * length, tiles(students, MOST_PROGRAMS)
    out, first = x.new_empty(tokens, width, dtype=dtype), x.new_empty(students, dtype=torch.int64)
    dtypes = torch.int64, torch.int32, torch.int32, torch.int32, torch.bool, torch.int64
    described = [x.new_empty(tokens, dtype=kind) for kind in dtypes]
    launch(
        packing_kernel, (tiles(students, each),), out, *rows(x.flatten(0, 1)),
        None if mask is None else mask.contiguous(), *described, first, students, length, each,
        WIDTH=width, COLUMNS=min(padded(width), 128),
    )  # fmt: skip
    return out, *described, first
