"""Device functions that move a tile between memory and the registers of the matrix units.

A matrix instruction wants each entry of a tile in one particular thread. A row-major tile gets there through
shared memory, behind two barriers. A tile stored in *fragment order* needs neither: the 16 bytes that a
thread loads are already its own, and the compiler turns the reshaping below into no instructions at all.
The order affects speed only. The values are right whichever layout the compiler picks.

Fragment order keeps each strip of 16 rows together, as a run of 16 × 16 blocks.
"""

import triton
import triton.language as tl

STRIP = tl.constexpr(16)


@triton.jit
def offsets(ROWS: tl.constexpr, COLUMNS: tl.constexpr, STRIDE: tl.constexpr):
    """The offsets of a row-major tile."""
    return tl.arange(0, ROWS)[:, None] * STRIDE + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def load_fragments(FIRST_ROW, column, ROWS: tl.constexpr, COLUMNS: tl.constexpr, ROW_WIDTH: tl.constexpr):
    """A tile [ROWS, COLUMNS] that starts at `column`, from rows of ROW_WIDTH entries in fragment order."""
    STRIPS: tl.constexpr = ROWS // STRIP
    block = tl.arange(0, STRIPS * (COLUMNS // STRIP))
    first_entry = (block % STRIPS * ROW_WIDTH + block // STRIPS * STRIP) * STRIP
    x = tl.load(FIRST_ROW + column * STRIP + first_entry[:, None] + tl.arange(0, STRIP * STRIP)[None, :])
    # Within a block, the axes are: row % 8, column % 8 // 2, column // 8, row // 8, column % 2.
    x = tl.reshape(x, COLUMNS // STRIP, STRIPS, 8, 4, 2, 2, 2)
    return tl.reshape(tl.permute(x, 1, 5, 2, 0, 4, 3, 6), ROWS, COLUMNS)


@triton.jit
def store_fragments(FIRST_ROW, column, strip):
    """Store 16 rows in fragment order, from `column` on."""
    COLUMNS: tl.constexpr = strip.shape[1]
    x = tl.reshape(strip, 2, 8, COLUMNS // STRIP, 2, 4, 2)
    x = tl.reshape(tl.permute(x, 2, 1, 4, 3, 0, 5), STRIP * COLUMNS)
    tl.store(FIRST_ROW + column * STRIP + tl.arange(0, STRIP * COLUMNS), x)


@triton.jit
def split_columns(x, PARTS: tl.constexpr):
    """A tuple of PARTS tiles, from left to right. PARTS is a power of two."""
    if PARTS == 1:
        return (x,)
    else:
        left, right = tl.split(tl.permute(tl.reshape(x, x.shape[0], 2, x.shape[1] // 2), 0, 2, 1))
        return split_columns(left, PARTS // 2) + split_columns(right, PARTS // 2)


@triton.jit
def join_columns(parts):
    """The inverse of `split_columns`."""
    if len(parts) == 1:
        return parts[0]
    else:
        left, right = join_columns(parts[: len(parts) // 2]), join_columns(parts[len(parts) // 2 :])
        return tl.reshape(tl.permute(tl.join(left, right), 0, 2, 1), left.shape[0], 2 * left.shape[1])
