"""The probe that every check for leaks shares, and what it finds.

Each student has one step under test. The probe changes inputs that this step must not see, and watches
whether its state moves. A check supplies only the way to measure that: on a log, on tensors, or by gradients.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# A change below these, relative to the state's size, is rounding. Other shapes take other kernels.
SAME_SHAPE, OTHER_SHAPE = 1e-4, 2e-3


@dataclass(frozen=True)
class Leak:
    """One thing that a state depends on and must not.

    Attributes:
        source: what the state depends on, such as "its own answer".
        step: the first step at which that was seen, counted from 0.
        change: the largest change that it caused, relative to the state's size.
    """

    source: str
    step: int
    change: float

    def __str__(self) -> str:
        return f"the state at step {self.step} depends on {self.source} (it moved by {self.change:.2g})"


@dataclass(frozen=True)
class Causality:
    """The result of `check_causality`. It is true if no leak was found.

    Attributes:
        backbone: the name of what was checked.
        leaks: each leak that was found.
    """

    backbone: str
    leaks: tuple[Leak, ...]

    def __bool__(self) -> bool:
        return not self.leaks

    def __str__(self) -> str:
        if not self.leaks:
            return f"{self.backbone}: no leak found."
        return f"{self.backbone} leaks. Counting steps from 0, " + "; ".join(map(str, self.leaks)) + "."


class Hidden(NamedTuple):
    """A kind of input, and where it is hidden: at the step under test, at later steps, or at both."""

    source: str
    kind: str
    own: bool
    later: bool


OWN_ANSWER = Hidden("its own answer", "answers", own=True, later=False)
LATER_ANSWERS = Hidden("later answers", "answers", own=False, later=True)

# Is given the rows in which each kind of input changes, and the rows to watch. It returns how far each
# watched row's state moved, relative to the states' size.
Influence = Callable[[Mapping[str, np.ndarray], np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Probe:
    """Tests the rows of a log or a batch. Every array has an entry for each row.

    Attributes:
        influence: measures what a change does.
        student: each row's student, numbered from 0.
        step: each row's place in its student's sequence.
        passes: for each pass, the step that is under test for the row's student.
        watches_earlier: whether the steps before the one under test are watched too.
    """

    influence: Influence
    student: np.ndarray
    step: np.ndarray
    passes: Sequence[np.ndarray]
    watches_earlier: bool = True

    def leaks(self, tests: Sequence[Hidden], chance: str) -> list[Leak]:
        """Every leak. `chance` is the source to blame if states move when nothing changes."""
        odd = self.student % 2 == 1
        # Either of the first two would make every later test fail too, under the wrong name.
        return (
            self._find(chance, [({}, odd | ~odd)])
            or self._find("other students", [({test.kind: odd for test in tests}, ~odd)])
            or self.leaks_within_students(tests)
        )

    def leaks_within_students(self, tests: Sequence[Hidden]) -> list[Leak]:
        """The leaks of a student's own inputs."""
        return [
            leak
            for test in tests
            for leak in self._find(test.source, [self._trial(test, tested) for tested in self.passes])
        ]

    def _trial(self, test: Hidden, tested: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        own, later = self.step == tested, self.step > tested
        watched = ~later if test.later and self.watches_earlier else own
        return {test.kind: (own & test.own) | (later & test.later)}, watched

    def _find(self, source: str, trials: Sequence[tuple[Mapping[str, np.ndarray], np.ndarray]]) -> list[Leak]:
        moves = [self.influence(changes, watched) for changes, watched in trials]
        steps = [self.step[watched] for _, watched in trials]
        return leaks_in(source, np.concatenate(moves), np.concatenate(steps))


def leaks_in(source: str, change: np.ndarray, step: np.ndarray, tolerance: float = SAME_SHAPE) -> list[Leak]:
    """One leak if any state's relative `change` is NaN or above `tolerance`, and otherwise none."""
    change = np.nan_to_num(change, nan=np.inf, posinf=np.inf)
    moved = change > tolerance
    return [Leak(source, int(step[moved].min()), float(change.max()))] if moved.any() else []
