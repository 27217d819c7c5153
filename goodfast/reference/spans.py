"""Which rows of a packed history each query may see."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Spans:
    """Query i sees history rows start[i] <= j < stop[i], and row j lies at[i] - j steps behind it.

    The tensors are int32 [queries]. A query with an empty range and no key of its own attends to
    nothing and gets zeros; that is how padding is written. Queries of one student are adjacent.
    """

    start: Tensor
    stop: Tensor
    at: Tensor
    longest: int  # a bound on stop - start, known without reading the device
    aligned: bool = False  # query i is history row i: i - longest <= start[i] and stop[i] <= i + 1
    plans: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)  # shared by all layers

    def __len__(self) -> int:
        return self.start.shape[0]

    def __getitem__(self, queries: Tensor | slice) -> "Spans":
        return Spans(self.start[queries], self.stop[queries], self.at[queries], self.longest)

    def silence(self, keep: Tensor) -> "Spans":
        """The same queries, those outside `keep` turned into padding."""
        return replace(self, stop=torch.where(keep, self.stop, self.start))
