"""Open edX's tracking log. An answer is a `problem_check` from the server: the browser's has no mark."""

import re
from pathlib import Path

from goodfast.io.formats.events import SHARE, answer_rows, cells_of, share_of
from goodfast.io.json_records import json_values, value_at
from goodfast.io.plan import Plan
from goodfast.io.rows import Rows, named, names_in

COLUMNS = named(user_id="username", question_id="event.problem_id", correct="event.success", timestamp="time")


def recognises(head: str) -> bool:
    """Whether the start of a file has the fields of every event."""
    return all(
        re.search(rf'"{field}"\s*:', head) for field in ("event_source", "event_type", "event", "context")
    )


def read(path: Path, plan: Plan) -> Rows:
    """A row for each time that a student's answers to a problem were checked."""
    answers, count = [], 0
    for events in json_values(path, plan.encoding):
        count += len(events)
        for event in events:
            if (value_at(event, ["event_type"]), value_at(event, ["event_source"])) == (
                "problem_check",
                "server",
            ):
                own = {name: value_at(event, name.split(".")) for name in names_in(COLUMNS)}
                own[SHARE] = share_of(
                    value_at(event, ["event", "grade"]), 0, value_at(event, ["event", "max_grade"])
                )
                answers.append(cells_of(event, own, plan))
    return answer_rows(answers, count - len(answers), COLUMNS, plan)
