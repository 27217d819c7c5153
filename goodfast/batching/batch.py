"""What a model is given: packed tokens, and how they relate to the answers before them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
import torch.nn.functional as F
from torch import Tensor

from goodfast.batching.history import History
from goodfast.features.times import ELAPSED, INTERVAL, LAG


@dataclass(frozen=True, eq=False)
class Steps:
    """What a model knows of each token. Code 0 is an id that is absent, or was not seen in training."""

    question: Tensor  # int64 [tokens]
    concept: Tensor  # int64 [tokens]: one code for each distinct set of concepts
    concepts: Tensor  # int64 [tokens, most members]: the set's members, then 0
    features: Tensor  # float32 [tokens, features]: the model's running features, of earlier answers only
    correct: Tensor  # int64 [tokens]; must reach later tokens only. 0 on a query
    times: Tensor  # float32 [tokens, 3]
    # float32 [tokens, extra features]. One that is not known before its answer must reach later tokens only.
    extra: Tensor

    @property
    def lag(self) -> Tensor:
        """Seconds, or -1: the latest gap between answers that is known before this one is given."""
        return self.times[:, LAG]

    @property
    def interval(self) -> Tensor:
        """Seconds since the previous answer, or -1. It must reach later tokens only."""
        return self.times[:, INTERVAL]

    @property
    def elapsed(self) -> Tensor:
        """Seconds spent on this answer, or -1. It must reach later tokens only."""
        return self.times[:, ELAPSED]

    @property
    def columns(self) -> tuple[Tensor, ...]:
        """Every field, so that `Steps(*steps.columns)` is the same again."""
        return tuple(getattr(self, name) for name in STEP_COLUMNS)

    def __len__(self) -> int:
        return self.question.shape[0]

    def __getitem__(self, tokens: Tensor | slice) -> "Steps":
        """Some of the tokens. A column is gathered only when it is read, since most callers need few."""
        picked = object.__new__(Steps)
        vars(picked)["_picked_from"] = self, tokens
        return picked

    def __getattr__(self, name: str) -> Tensor:
        if name not in STEP_COLUMNS:
            raise AttributeError(name)
        whole, tokens = vars(self)["_picked_from"]
        column = getattr(whole, name)
        vars(self)[name] = column[tokens] if isinstance(tokens, slice) else column.index_select(0, tokens)
        return vars(self)[name]

    @staticmethod
    def join(parts: Sequence["Steps"]) -> "Steps":
        """The parts' tokens end to end. A part with fewer concept slots is widened with zeros."""
        return Steps(*map(_join, zip(*(part.columns for part in parts), strict=True)))


STEP_COLUMNS = tuple(f.name for f in fields(Steps))


def _join(columns: Sequence[Tensor]) -> Tensor:
    if columns[0].ndim == 2:
        width = max(c.shape[1] for c in columns)
        columns = [c if c.shape[1] == width else F.pad(c, (0, width - c.shape[1])) for c in columns]
    return torch.cat(list(columns))


@dataclass(frozen=True, eq=False)
class Batch:
    """The tokens of one pass of a model."""

    steps: Steps
    history: History
    wanted: Tensor | None = None  # the tokens that need a logit; None means all
    # In training, each token's part in the step's mean loss. It is 0 if the token is not scored.
    share: Tensor | None = None
