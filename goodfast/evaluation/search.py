"""`Search`: a model whose settings are chosen inside each fold."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from goodfast.errors import ArgumentError, require_whole_number
from goodfast.settings import Settings
from goodfast.tracer import Tracer

# These decide which answers there are, or are the comparison's own to set.
FIXED = ("seed", "validation_share", "columns", "concept_separator", "timestamps", "features")


def tracer_named(name: str) -> Tracer:
    """The tracer that a name such as "akt" or "akt+good" stands for."""
    backbone, _, plugin = name.partition("+")
    return Tracer(backbone.strip(), plugin.strip() or None)


@dataclass(frozen=True, eq=False)
class Search:
    """A model for `compare` that tries several settings in each run, and tests the one that validates best.

    Args:
        tracer: a `KnowledgeTracer`, or a name such as "akt", which gives all other parameters.
        space: the values to try for each parameter, named as for `set_params`.
        trials: the most combinations to try. If there are more, these are drawn at random.
        seed: decides that draw, which is the same for every run.
    """

    tracer: Any
    space: Mapping[str, Sequence[Any]]
    trials: int = 8
    seed: int = 0

    def __post_init__(self) -> None:
        require_whole_number("trials", self.trials, 1)
        require_whole_number("seed", self.seed, 0)
        lists = isinstance(self.space, Mapping) and all(
            isinstance(values, list | tuple | range | np.ndarray) and len(values)
            for values in self.space.values()
        )
        if not (isinstance(self.tracer, Tracer | str) and lists and self.space):
            raise ArgumentError(
                "Search takes a tracer and a list of values for each parameter, as in "
                'Search(KnowledgeTracer("akt"), {"learning_rate": [0.001, 0.003]}).'
            )
        if fixed := [name for name in self.space if name in FIXED]:
            raise ArgumentError(f"{fixed[0]} cannot be searched: every trial must be judged on equal terms.")
        for choice in self.choices():
            self.settings.with_params(choice).check()

    @property
    def settings(self) -> Settings:
        """The parameters that are not searched."""
        return (tracer_named(self.tracer) if isinstance(self.tracer, str) else self.tracer).settings

    @property
    def combinations(self) -> int:
        """How many combinations of values there are."""
        return math.prod(map(len, self.space.values()))

    def choices(self) -> tuple[dict[str, Any], ...]:
        """The combinations that are tried."""
        drawn = random.Random(self.seed).sample(range(self.combinations), min(self.trials, self.combinations))
        names, shape = list(self.space), [len(values) for values in self.space.values()]
        places = np.transpose(np.unravel_index(sorted(drawn), shape)).tolist()
        return tuple({name: self.space[name][i] for name, i in zip(names, at, strict=True)} for at in places)
