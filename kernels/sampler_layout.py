"""How the one-launch sampler pads a model and tiles its work.

Every layer of the denoiser is a set of *units*, each with a row that reads the stream, a bias, and a row
that writes to it: query and mix for attention, up and down for an MLP, and output and input projection
for x itself. So the packed weights are, for D padded columns:

    matrices [2, units · D]      the reading matrix [D, units], then the writing matrix [units, D]
    biases   [units + layers·D]  the units' own, then what each layer adds to the stream

Layer 0 is x, and each block adds its attention and its MLP. Padding is zero, and so changes nothing.
"""

from typing import Any, NamedTuple

import torch
import triton.language as tl

from goodfast.kernels import toolchain
from goodfast.kernels.launch import padded, tiles

WIDEST_STREAM = 256  # a tile's stream lives in registers
WIDEST_HEAD = 128
SMALL_TILE = 16
SMALL_TILES_A_PROCESSOR = 3
REGISTERS_A_PROCESSOR = 2**16
SHARED_BYTES_RESERVED = 1024  # the driver takes this much more for each program
TENSOR_MEMORY_COLUMNS = 512  # of a Blackwell processor, whose matrix units keep their sums there
WAVES = 20  # a call that does not fit the card at once is cut into about this many cardfuls of programs

# The entries of `counters`: whether any query needs the rescue pass, the next piece of work to hand out,
# and from there on, how many slices of each tile have finished.
OVERFLOWED, NEXT_TICKET, FINISHED_SLICES = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)


class Layout(NamedTuple):
    """A model's sizes, and what they are padded to."""

    width: int
    heads: int
    head_width: int
    blocks: int

    @property
    def columns(self) -> int:
        """The padded width of the stream."""
        return padded(self.width)

    @property
    def head_columns(self) -> int:
        """The padded width of a head."""
        return padded(self.head_width)

    @property
    def group(self) -> int:
        """How many heads can walk the keys together. They then share the mask and hide each other's waits."""
        if self.columns > 128:
            return 1
        if self.head_columns == 16 and self.heads > 2:
            return 4
        return 2 if self.head_columns == 32 and self.heads % 2 == 0 else 1

    @property
    def attention_units(self) -> int:
        """The units of one block's attention, padded to whole groups of heads."""
        return tiles(self.heads, self.group) * self.group * self.head_columns

    @property
    def mlp_units(self) -> int:
        """The units of one block's MLP, padded so that every tiling divides them."""
        return tiles(4 * self.width, 128) * 128

    @property
    def units(self) -> int:
        """The units of all layers together."""
        return self.columns + self.blocks * (self.attention_units + self.mlp_units)

    def constants(self) -> dict[str, int]:
        """The sizes under the names that the kernels give them."""
        return {
            "WIDTH": self.width,
            "D": self.columns,
            "HEAD": self.head_columns,
            "BLOCKS": self.blocks,
            "ATTENTION": self.attention_units,
            "MLP": self.mlp_units,
        }


class Tiling(NamedTuple):
    """The queries of a program; the keys, units and heads of one loop turn; and the compiler's settings."""

    queries: int
    keys: int
    units: int
    heads: int = 1
    warps: int = 4
    stages: int = 3
    registers: int | None = None


RESCUE = Tiling(SMALL_TILE, 16, 16, stages=1)  # it seldom has work, so it is chosen to compile fast


def why_too_wide(layout: Layout) -> str | None:
    """The reason that the kernel cannot hold this model, or None."""
    if layout.width > WIDEST_STREAM or layout.head_width > WIDEST_HEAD:
        return f"the one-launch kernel holds widths up to {WIDEST_STREAM} and heads up to {WIDEST_HEAD} wide"
    return None


def choose_tiling(layout: Layout, queries: int, device: torch.device) -> Tiling:
    """Each of these fits the 99 KiB of shared memory that the smallest supported card gives a block."""
    keys = min(4096 // layout.head_columns, 64)
    # While the card is not full, the time is one program's latency: so few rows, and few loop turns.
    few = tiles(queries, SMALL_TILE) <= SMALL_TILES_A_PROCESSOR * toolchain.card(device).processors
    if few or layout.columns * layout.head_columns > 2**14:  # such a head's weights leave no room for more
        heads = 4 if layout.group == 4 else 1  # one for each warp
        return Tiling(SMALL_TILE, keys, min(8192 // layout.columns, 128), heads)
    if layout.columns > 128:
        return Tiling(64, 32, 32, stages=2)
    if layout.group == 1:
        return Tiling(64, keys, 64)
    if layout.group == 2:
        return Tiling(64, 32, 64, heads=2)
    # With 168 registers a thread, three programs share a processor.
    return Tiling(64, 16, 64, heads=4, registers=168 if layout.columns <= 64 else None)


def programs_at_once(tiling: Tiling, device: torch.device, binary: Any = None) -> int:
    """How many programs the card runs at one time. Without the compiled `binary`, this is an upper bound."""
    card = toolchain.card(device)
    fitting = REGISTERS_A_PROCESSOR // (32 * tiling.warps * (tiling.registers or 255))
    if binary is not None:
        fitting = min(fitting, card.shared_bytes // (binary.metadata.shared + SHARED_BYTES_RESERVED))
        if columns := binary.metadata.tmem_size:
            fitting = min(fitting, TENSOR_MEMORY_COLUMNS // columns)
    return max(fitting, 1) * card.processors


def choose_slice(tiling: Tiling, queries: int, steps: int, programs: int) -> int:
    """How many steps a program runs before it hands its tile on, if `programs` run at one time.

    If there are more tiles than the card runs at once, the last of them would run on a nearly empty card
    for as long as a whole tile takes. Cutting each tile's steps into slices shortens that tail to one slice.
    """
    waves = tiles(queries, tiling.queries) / programs
    if waves <= 1:
        return steps
    return min(max(round(steps * waves / WAVES), 1), steps)
