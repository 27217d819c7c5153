"""xAPI statements: an array, one on each line, or a record store's reply."""

import re
from pathlib import Path
from typing import Any

from goodfast.data.schema import ColumnSchema
from goodfast.io.formats.events import SHARE, answer_rows, cells_of, share_of
from goodfast.io.json_records import Record, json_values, value_at
from goodfast.io.plan import Plan
from goodfast.io.rows import Rows, named

COLUMNS = named(
    user_id="actor", question_id="object.id", correct="result.success", timestamp="timestamp", record_id="id"
) | {"elapsed_ms": ColumnSchema("result.duration", elapsed_unit="s")}


def recognises(head: str) -> bool:
    """Whether the start of a file has the three parts of a statement."""
    return all(re.search(rf'"{part}"\s*:\s*\{{', head) for part in ("actor", "verb", "object"))


def read(path: Path, plan: Plan) -> Rows:
    """A row for each answer that was not voided. A quiz that holds answered questions is no question."""
    answers, voided, quizzes, count = [], set(), set(), 0
    for values in json_values(path, plan.encoding):
        for statement in (one for value in values for one in value_at(value, ["statements"]) or [value]):
            count += 1
            verb = str(value_at(statement, ["verb", "id"])).rpartition("/")[2]
            if verb == "voided":
                voided.add(str(value_at(statement, ["object", "id"])))
            elif verb in ("answered", "evaluated"):  # Open edX sends the second
                answers.append(cells_of(statement, _cells(statement), plan))
                parents = value_at(statement, ["context", "contextActivities", "parent"])
                parents = parents if isinstance(parents, list) else [parents]
                quizzes |= {str(value_at(parent, ["id"])) for parent in parents} - {
                    str(answers[-1]["object.id"])
                }
    kept = [
        answer
        for answer in answers
        if str(answer["id"]) not in voided and str(answer["object.id"]) not in quizzes
    ]
    return answer_rows(kept, count - len(kept), COLUMNS, plan)


def _cells(statement: Record) -> Record:
    def at(path: str) -> Any:
        return value_at(statement, path.split("."))

    identifiers = (at(f"actor.{name}") for name in ("mbox", "account.name", "mbox_sha1sum", "openid"))
    share = share_of(at("result.score.raw"), at("result.score.min") or 0, at("result.score.max"))
    return {name: at(name) for name in ("id", "object.id", "result.success", "result.duration")} | {
        "actor": str(next(filter(None, identifiers), "")).removeprefix("mailto:"),
        "timestamp": at("timestamp") or at("stored"),
        SHARE: share_of(at("result.score.scaled"), 0, 1) if share is None else share,
    }
