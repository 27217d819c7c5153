"""Cuts a sampler call into micro-batches of one rounded shape, so that few graphs serve every call."""

from collections.abc import Hashable
from dataclasses import dataclass

import torch
from torch import Tensor

from goodfast.good.denoiser import Conditioning, Weights

OPERANDS = torch.float16  # bfloat16 would be eight times as coarse
MOST_ENTRIES = 2**22  # of x in one micro-batch; bounds a graph's memory
FEWEST_QUERIES = 128


@dataclass(frozen=True)
class MicroBatches:
    """Contiguous copies of everything that the loop reads.

    Attributes:
        parts: tensors whose first axis is the micro-batch, or has length 1 if all micro-batches share the
            part. Their names are the fields of `Weights`, table, x, ranges (start, stop and at), modulation,
            keys, values and, if queries have keys of their own, own_keys and own_values.
        longest: a bound on the number of history rows that one query sees.
    """

    parts: dict[str, Tensor]
    longest: int

    def __len__(self) -> int:
        return len(self.parts["x"])

    @property
    def bucket(self) -> Hashable:
        """A key that is equal for all the calls that one graph can serve."""
        return self.parts["x"].device, self.longest, tuple(part.shape[1:] for part in self.parts.values())


def batch_size(queries: int, width: int) -> int:
    """The queries in each micro-batch.

    It is an even share of the call, rounded up to one of eight sizes between two powers of two.
    """
    batches = -(-queries // max(MOST_ENTRIES // width, FEWEST_QUERIES))
    share = -(-queries // batches)
    grain = max(_power_of_two(share) // 16, FEWEST_QUERIES)
    return -(-share // grain) * grain


def cut(w: Weights, given: Conditioning, x: Tensor, table: Tensor) -> MicroBatches:
    """Copy a sampler call into micro-batches, without waiting for the device. Padding fills the last one."""
    spans, size = given.spans, batch_size(*x.shape)
    longest = _power_of_two(spans.longest)
    firsts = list(range(0, len(x), size))
    if spans.aligned:
        # A micro-batch reaches only its own rows and the `longest` before them.
        first_rows, rows = [max(first - longest, 0) for first in firsts], size + longest
    else:
        # Any query may reach any row, so all micro-batches share the whole history.
        first_rows, rows = [0], _power_of_two(len(given.keys))

    ranges = _windows(torch.stack([spans.start, spans.stop, spans.at], 1), firsts, size, torch.int32)
    for batch in range(1, len(first_rows)):
        ranges[batch, :, : len(x) - firsts[batch]] -= first_rows[batch]
    parts = {name: _copy(weight, OPERANDS) for name, weight in w._asdict().items()}
    parts |= {
        "table": _copy(table, torch.float32),
        "x": _windows(x[:, None], firsts, size, torch.float32)[:, 0],
        "ranges": ranges,
        "modulation": _windows(given.modulation.flatten(1, 2), firsts, size, OPERANDS),
        "keys": _windows(given.keys, first_rows, rows, OPERANDS),
        "values": _windows(given.values, first_rows, rows, OPERANDS),
    }
    if given.own is not None:
        parts["own_keys"], parts["own_values"] = (_windows(t, firsts, size, OPERANDS) for t in given.own)
    return MicroBatches(parts, longest)


def _power_of_two(count: int) -> int:
    return max(1 << (count - 1).bit_length(), FEWEST_QUERIES)


def _copy(shared: Tensor, dtype: torch.dtype) -> Tensor:
    return shared.new_empty(1, *shared.shape, dtype=dtype).copy_(shared)


def _windows(rows: Tensor, firsts: list[int], size: int, dtype: torch.dtype) -> Tensor:
    """[rows, n, ...] -> [windows, n, size, ...], with zeros past the last row."""
    out = rows.new_empty(len(firsts), rows.shape[1], size, *rows.shape[2:], dtype=dtype)
    for window, first in zip(out, firsts, strict=True):
        taken = rows[first : first + size]
        window[:, : len(taken)] = taken.transpose(0, 1)
        window[:, len(taken) :] = 0
    return out
