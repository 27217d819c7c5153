"""The tiling of kernels that treat each row apart."""

import triton
import triton.language as tl

from goodfast.kernels.launch import padded, tiles

ENTRIES_A_WARP = 512


def tiling(count: int, width: int) -> tuple[tuple[int], dict[str, int]]:
    """The grid and the options that give each program some whole rows."""
    columns = padded(width)
    warps = max(columns // ENTRIES_A_WARP, 4)
    height = warps * ENTRIES_A_WARP // columns
    return (tiles(count, height),), {"WIDTH": width, "ROWS": height, "COLUMNS": columns, "num_warps": warps}


@triton.jit
def my_rows(count, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """This program's rows, which of them exist, and the columns."""
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    return row, row < count, tl.arange(0, COLUMNS)
