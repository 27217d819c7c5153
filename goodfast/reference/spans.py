"""Which rows of a packed history each query may see."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Spans:
    """Query i sees history rows start[i] <= j < stop[i], and row j lies at[i] - j steps behind it.

    The tensors are int32 [queries], and the queries of one student are adjacent. A query with an empty
    range and no key of its own attends to nothing and gets zeros, which is how padding is written.

    Attributes:
        longest: a bound on stop - start that is known without reading the device.
        aligned: whether query i is history row i, so that i - longest <= start[i] and stop[i] <= i + 1.
        plans: a cache of the tilings made for these spans, which all layers share.
    """

    start: Tensor
    stop: Tensor
    at: Tensor
    longest: int
    aligned: bool = False
    plans: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return self.start.shape[0]

    def __getitem__(self, queries: Tensor | slice) -> "Spans":
        return Spans(self.start[queries], self.stop[queries], self.at[queries], self.longest)
