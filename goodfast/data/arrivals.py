"""One live student's answers as they arrived, and the history that they make."""

from collections import defaultdict
from collections.abc import Iterable

from goodfast.data.events import Correction, Event, copy_key, corrected, merged
from goodfast.data.log import UNANSWERED
from goodfast.data.order import Place, in_order


class Arrivals:
    """Takes in answers and corrections. A method that returns True has changed the earlier history.

    Args:
        events: distinct answers, in order of arrival.
    """

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.events = list(events)
        self._alike: defaultdict[str | float, list[int]] = defaultdict(list)  # by record id, or else by time
        for index, event in enumerate(self.events):
            self._same_key(event).append(index)
        self._history: list[Event] | None = None
        self._place = Place().after(self._answered())[0]

    @property
    def history(self) -> list[Event]:
        """The answers that are not void, in order."""
        if self._history is None:
            self._history = in_order(self._answered())
        return self._history

    def add(self, event: Event, merge_copies: bool) -> bool:
        """Take in an answer, unless it has arrived before."""
        alike = self._same_key(event)
        for index in alike:
            if (first := self.events[index]).question != event.question:
                continue
            if event.record_id is not None:
                united = merged(first, event)
                return united is not first and self._change({index: united})
            if merge_copies and (key := copy_key(event)) and key == copy_key(first):
                return False
        alike.append(len(self.events))
        self.events.append(event)
        self._place, in_turn = self._place.after([event])
        if not in_turn:
            self._history = None
        elif self._history is not None:
            self._history.append(event)
        return not in_turn

    def amend(self, corrections: Iterable[Correction]) -> bool:
        """Apply all of the corrections in turn or, if one is refused, none."""
        changes: dict[int, Event] = {}
        for correction in corrections:
            indices = self._alike.get(correction.record_id, [])
            which, event = corrected([changes.get(i, self.events[i]) for i in indices], correction)
            changes[indices[which]] = event
        return bool(changes) and self._change(changes)

    def _change(self, changes: dict[int, Event]) -> bool:
        for index, event in changes.items():
            self.events[index] = event
        self._history, self._place = None, Place().after(self._answered())[0]
        return True

    def _answered(self) -> list[Event]:
        return [event for event in self.events if event.correct != UNANSWERED]

    def _same_key(self, event: Event) -> list[int]:
        """The answers that this one could be the same as."""
        key = event.timestamp if event.record_id is None else event.record_id
        return self._alike[key] if key == key else []
