"""All that a model needs to know of a live student, in a form that can be stored."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from goodfast.data.answers import Statistics
from goodfast.data.events import Event
from goodfast.data.log import UNANSWERED
from goodfast.data.order import Place, in_order
from goodfast.errors import DataError
from goodfast.fitted import Fitted

if TYPE_CHECKING:
    from goodfast.batching.history import Activations

# Raise this whenever the features of some model, or the way in which they are stored, change. States of
# another layout are then rebuilt from their answers.
LAYOUT = 3
OBJECT_BYTES = 1000  # about what Python adds to a state's arrays
_NO_TOKENS = np.zeros((0, 0), np.float32)


def fingerprint(fitted: Fitted) -> str:
    """The `fingerprint` of the states that this model can go on from."""
    return f"{fitted.fingerprint}.{LAYOUT}"


@dataclass(frozen=True, eq=False)
class StudentState:
    """A summary of a student's answers for one model. It never changes: `live.advance` gives a new one.

    Its size is bounded by the model's window and by the number of distinct questions and concepts that the
    student has met. It holds NumPy arrays only, and so suits any device.
    """

    fingerprint: str
    settled: int = 0  # how many answers the next two fields sum up
    statistics: Statistics = field(default_factory=dict)  # of the features and any LSTM, by name
    window: np.ndarray = field(default_factory=lambda: _NO_TOKENS)  # `LiveTokens` rows, for other networks
    # The last answers, if the next may join a bundle among them. It must not see them if it does.
    open_bundle: tuple[Event, ...] = ()
    place: Place = field(default_factory=Place)  # of the last answer

    @property
    def count(self) -> int:
        """How many answers the student has given."""
        return self.settled + len(self.open_bundle)

    @cached_property
    def nbytes(self) -> int:
        """About how much memory the state takes."""
        arrays = sum(getattr(value, "nbytes", 0) for value in self.statistics.values())
        return OBJECT_BYTES * (1 + len(self.open_bundle)) + self.window.nbytes + arrays

    def to_bytes(self) -> bytes:
        """The state in the safetensors format, which `from_bytes` reads."""
        arrays = {name: value for name, value in self.statistics.items() if isinstance(value, np.ndarray)}
        numbers = {name: value for name, value in self.statistics.items() if name not in arrays}
        header = json.dumps([self.fingerprint, self.settled, numbers, self.open_bundle, self.place])
        return safetensors.numpy.save(
            {"header": np.frombuffer(header.encode(), np.uint8), "window": self.window} | arrays
        )

    @staticmethod
    def from_bytes(saved: bytes) -> "StudentState":
        """The state that `to_bytes` gave `saved` for. It raises `DataError` for anything else."""
        try:
            arrays = safetensors.numpy.load(saved)
            made_for, settled, numbers, bundle, place = json.loads(arrays.pop("header").tobytes())
            events = tuple(Event(question, tuple(concepts), *rest) for question, concepts, *rest in bundle)
            window = arrays.pop("window")
            return StudentState(made_for, settled, arrays | numbers, window, events, Place(*place))
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise DataError(f"This is not a student's state: {error}.") from error


def following(state: StudentState | None, arrived: Sequence[Event]) -> list[Event] | None:
    """The answers that have arrived since `state`, in order and without the void ones.

    The result is None if one is late, and belongs among those that the state has taken in. Start again from
    an earlier state, or from None with all of the student's answers.
    """
    answers = [event for event in arrived if event.correct != UNANSWERED]
    if state is None:
        return in_order(answers)
    answers = in_order(answers, state.place)
    return answers if state.place.after(answers)[1] else None


@dataclass
class EncodedWindow:
    """What the network computed for one student's window, so that its next pass encodes only new answers.

    It belongs to one model on one device, and to one student until an answer comes late.
    """

    start: int = 0  # how many answers come before the window
    rows: int = 0
    activations: "Activations | None" = None
