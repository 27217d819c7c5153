"""How the one-launch sampler pads a model and tiles its work.

Every layer of the denoiser is a set of *units*, each with a row that reads the stream, a bias, and a row
that writes to it: query and mix for attention, up and down for an MLP, and output and input projection
for x itself. So the packed weights are, for D padded columns:

    matrices [2, units, D]       reading rows, then writing rows
    biases   [units + layers·D]  the units' own, then what each layer adds to the stream

Layer 0 is x, and each block adds its attention and its MLP. Padding is zero, and so changes nothing.
"""

from typing import NamedTuple

import torch

from goodfast.kernels import toolchain
from goodfast.kernels.launch import padded, tiles

WIDEST_STREAM = 256  # a tile's stream lives in registers
WIDEST_HEAD = 128
SMALL_TILE = 16
SMALL_TILES_A_PROCESSOR = 3


class Layout(NamedTuple):
    """A model's sizes, and what they are padded to."""

    width: int
    heads: int
    head_width: int
    blocks: int

    @property
    def columns(self) -> int:
        return padded(self.width)

    @property
    def head_columns(self) -> int:
        return padded(self.head_width)

    @property
    def group(self) -> int:
        """Heads that share one batched product, in which each warp takes a head."""
        return 4 if self.heads > 2 and self.head_columns == 16 and self.columns <= 128 else 1

    @property
    def attention_units(self) -> int:
        return tiles(self.heads, self.group) * self.group * self.head_columns

    @property
    def mlp_units(self) -> int:
        return tiles(4 * self.width, 128) * 128

    @property
    def units(self) -> int:
        return self.columns + self.blocks * (self.attention_units + self.mlp_units)

    def constants(self) -> dict[str, int]:
        return {
            "WIDTH": self.width,
            "D": self.columns,
            "HEAD": self.head_columns,
            "BLOCKS": self.blocks,
            "ATTENTION": self.attention_units,
            "MLP": self.mlp_units,
        }


class Tiling(NamedTuple):
    """Queries a program, keys and units a loop turn, and the compiler's settings."""

    queries: int
    keys: int
    units: int
    warps: int = 4
    stages: int = 3
    registers: int | None = None


RESCUE = Tiling(SMALL_TILE, 16, 16, stages=1)  # it seldom has work, so it is chosen to compile fast


def why_too_wide(layout: Layout) -> str | None:
    if layout.width > WIDEST_STREAM or layout.head_width > WIDEST_HEAD:
        return f"the one-launch kernel holds widths up to {WIDEST_STREAM} and heads up to {WIDEST_HEAD} wide"
    return None


def choose_tiling(layout: Layout, queries: int, device: torch.device) -> Tiling:
    """Each of these fits the 99 KiB of shared memory that the smallest supported card gives a block."""
    keys = min(4096 // layout.head_columns, 64)
    # While the card is not full, the time is one program's latency: so few rows, and few loop turns.
    few = tiles(queries, SMALL_TILE) <= SMALL_TILES_A_PROCESSOR * toolchain.card(device).processors
    if few or layout.columns * layout.head_columns > 2**14:  # such a head's weights leave no room for more
        return Tiling(SMALL_TILE, keys, min(8192 // layout.columns, 128))
    if layout.columns > 128:
        return Tiling(64, 32, 32, stages=2)
    if layout.group == 1:
        return Tiling(64, keys, 64)
    # With 168 registers a thread, three programs share a processor.
    return Tiling(64, 16, 64, registers=168 if layout.columns <= 64 else None)
