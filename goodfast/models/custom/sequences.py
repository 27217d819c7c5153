"""Right-padded sequences: what a user's own backbone is given."""

from functools import cached_property

import torch
from torch import Tensor

from goodfast.batching.batch import Steps
from goodfast.data.sizes import Sizes
from goodfast.features.times import ELAPSED, INTERVAL, LAG, UNKNOWN

CONCEPT_SLOTS = 16  # fixed, so that rows from any two logs have one shape


class Sequences:
    """B windows of up to L steps, padded on the right. Each tensor is [B, L] unless it says otherwise.

    The state at step t may use `question`, `question_features`, `concept`, `concepts` and `lag` up to t, and
    `correct`, `interval`, `elapsed` and `keep` before t. It may use `features` before t, or up to t if they
    are declared as known before.
    Code 0 is padding, or an id that training did not see.
    """

    def __init__(self, steps: Steps, keep: Tensor, index: Tensor, mask: Tensor, sizes: Sizes) -> None:
        self._sizes = sizes
        self._steps, self._keep, self._index = steps, keep, index  # `index` [B, L] picks the tokens
        self.mask = mask  # true on real steps; every sequence has at least one
        # In training, the steps that the loss covers. The other real steps are history only.
        self.scored = mask
        self.head_is_replaced = False  # in training, whether a plug-in predicts in place of the module's head

    def _padded(self, column: Tensor, padding: float = 0) -> Tensor:
        values = column[self._index]
        return values.masked_fill(~(self.mask if values.ndim == 2 else self.mask[..., None]), padding)

    @cached_property
    def question(self) -> Tensor:
        """Codes below `sizes.questions`."""
        return self._padded(self._steps.question)

    @cached_property
    def concept(self) -> Tensor:
        """Codes below `sizes.concept_sets`: one for each distinct set of concepts."""
        return self._padded(self._steps.concept)

    @cached_property
    def concepts(self) -> Tensor:
        """[B, L, 16] codes below `sizes.concepts`: the set's members, then 0."""
        return self._padded(self._steps.concepts)

    @cached_property
    def correct(self) -> Tensor:
        """0 or 1."""
        return self._padded(self._steps.correct)

    @cached_property
    def _times(self) -> Tensor:
        return self._padded(self._steps.times, UNKNOWN)

    @property
    def lag(self) -> Tensor:
        """Seconds, or -1: the latest gap between answers that is known before this one is given."""
        return self._times[..., LAG]

    @property
    def interval(self) -> Tensor:
        """Seconds since the previous answer, or -1."""
        return self._times[..., INTERVAL]

    @property
    def elapsed(self) -> Tensor:
        """Seconds spent on this answer, or -1."""
        return self._times[..., ELAPSED]

    @cached_property
    def features(self) -> dict[str, Tensor]:
        """The extra features by name: a number as it is, or a category's code. A missing one is 0."""
        columns = self._padded(self._steps.extra).nan_to_num().unbind(-1)
        described = zip(self._sizes.features.items(), columns, strict=True)
        return {name: column.long() if feature.codes else column for (name, feature), column in described}

    @cached_property
    def question_features(self) -> Tensor:
        """[B, L, columns]: each step's row of the table of questions. A missing number is 0."""
        return self._padded(self._steps.features)

    @cached_property
    def keep(self) -> Tensor:
        """[B, L, 1]: a plug-in's gate, or 1. Multiply what each answer adds to the history by it."""
        return self._padded(self._keep, 1)

    @property
    def keep_was_read(self) -> bool:
        """Whether the backbone has looked at `keep`."""
        return "keep" in vars(self)

    @staticmethod
    def previous(x: Tensor) -> Tensor:
        """[B, L, ...] moved one step later, with zeros at the first step."""
        return torch.cat([torch.zeros_like(x[:, :1]), x[:, :-1]], 1)
