"""Adding, reading and correcting answers, by the rules in `goodfast.data.events`."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

from goodfast.data.events import Correction, Event, conflicts, copy_key, corrected, merged
from goodfast.data.fields import FieldError
from goodfast.serve.store import students, tables
from goodfast.serve.store.database import Transaction, new_stamp

_COLUMNS = ", ".join(column.name for column in tables.answers.columns)


class Submission(NamedTuple):
    """Answers of one student, in the order in which they arrived."""

    user_id: str
    events: Sequence[Event]
    copy_hashes: Sequence[str | None] | None = None  # for each, what stands in for a missing record id


@dataclass
class Receipt:
    """What became of a submission's answers."""

    stored: int = 0
    repeated: int = 0  # left out, since they were there already
    conflicting: int = 0  # those of the repeated whose mark differs from the stored one

    @staticmethod
    def total(receipts: Iterable["Receipt"]) -> "Receipt":
        """The sums over several submissions."""
        return Receipt(*map(sum, zip(*(vars(receipt).values() for receipt in receipts), strict=True)))


class StoredAnswer(NamedTuple):
    """An answer, with what the store keeps beside it."""

    student: int
    arrival: int
    stamp: int
    copy_hash: str | None
    event: Event


class RefusedCorrectionError(Exception):
    """The correction at `index` cannot be made, for the reason in `error`."""

    def __init__(self, index: int, error: FieldError) -> None:
        self.index, self.error = index, error


def copy_hash(event: Event) -> str | None:
    """A short form of the answer's `copy_key`, if it has one."""
    key = copy_key(event)
    return key and blake2b(key.encode(), digest_size=12).hexdigest()


def after(transaction: Transaction, revisions: Mapping[int, int]) -> dict[int, list[StoredAnswer]]:
    """For each student's number, the answers that arrived after the given revision, as they arrived."""
    condition = "student = CAST(given.key AS bigint) AND arrival > CAST(given.value AS bigint)"
    found: dict[int, list[StoredAnswer]] = {number: [] for number in revisions}
    for row in sorted(transaction.look_up(revisions, _COLUMNS, "goodfast_answers", condition)):
        found[row[0]].append(_from_row(*row))
    return found


def of_student(transaction: Transaction, user_id: str) -> list[Event] | None:
    """A student's answers in the order of their arrival, or None if the student is unknown."""
    student = students.find(transaction, [user_id]).get(user_id)
    return student and [answer.event for answer in after(transaction, {student.number: 0})[student.number]]


def append(transaction: Transaction, submissions: Sequence[Submission]) -> list[Receipt]:
    """Add the answers that are not there already. Returns a receipt for each submission."""
    counts, stamp = Counter[str](), new_stamp()
    for user_id, events, _ in submissions:
        if events:
            counts[user_id] += len(events)
    # Reserving arrivals locks each student's row until the commit, so a student's answers become visible
    # in order. Every writer takes the locks in sorted order, so none waits for another in a circle.
    reserved = transaction.for_each(
        dict(sorted(counts.items())),
        "INSERT INTO goodfast_students (user_id, revision, checksum) "
        "SELECT key, CAST(value AS bigint), CAST(value AS bigint) * :stamp FROM {pairs} WHERE true "
        "ON CONFLICT (user_id) DO UPDATE SET revision = goodfast_students.revision + excluded.revision, "
        "checksum = goodfast_students.checksum + excluded.checksum RETURNING user_id, number, revision",
        stamp=stamp,
    )
    numbers = {user_id: number for user_id, number, _ in reserved}
    latest = {user_id: revision - counts[user_id] for user_id, _, revision in reserved}
    answers, receipts, receipt_of_answer = [], [], []
    for user_id, events, copy_hashes in submissions:
        for event, hashed in zip(events, copy_hashes or [None] * len(events), strict=True):
            latest[user_id] += 1
            answers.append(StoredAnswer(numbers[user_id], latest[user_id], stamp, hashed, event))
        receipts.append(Receipt(stored=len(events)))
        receipt_of_answer += receipts[-1:] * len(events)
    if transaction.insert(tables.answers, list(map(_as_row, answers))) < len(answers):
        for receipt, conflicting in _settle_repeats(
            transaction, zip(receipt_of_answer, answers, strict=True)
        ):
            receipt.stored -= 1
            receipt.repeated += 1
            receipt.conflicting += conflicting
    return receipts


def _settle_repeats(
    transaction: Transaction, offered: Iterable[tuple[Receipt, StoredAnswer]]
) -> list[tuple[Receipt, bool]]:
    """Find the answers that the unique index kept out. Gives each one's receipt, and whether it conflicts."""
    offered = [(receipt, answer) for receipt, answer in offered if _record_id(answer) is not None]
    stored = _with_record_ids(transaction, [(answer.student, _record_id(answer)) for _, answer in offered])
    repeats, changed, never_stored = [], dict[tuple[int, int], StoredAnswer](), Counter[int]()
    for receipt, again in offered:
        same_id = stored[again.student, _record_id(again)]
        [first] = [answer for answer in same_id if answer.event.question == again.event.question]
        if first.arrival != again.arrival:
            never_stored[again.student] -= again.stamp
            repeats.append((receipt, conflicts(first.event, again.event)))
            first = changed.get((first.student, first.arrival), first)
            if (event := merged(first.event, again.event)) is not first.event:
                changed[first.student, first.arrival] = first._replace(event=event)
    _add_to_checksums(transaction, never_stored)
    _rewrite(transaction, list(changed.values()))
    return repeats


def correct(transaction: Transaction, corrections: Sequence[tuple[str, Correction]]) -> None:
    """Change marks, each given with its student's id. Raises `RefusedCorrectionError` before any change."""
    found = students.find(transaction, (user_id for user_id, _ in corrections), lock=True)
    numbers = [found[user_id].number if user_id in found else 0 for user_id, _ in corrections]
    keys = [(number, given.record_id) for number, (_, given) in zip(numbers, corrections, strict=True)]
    stored, changed = _with_record_ids(transaction, keys), {}
    for index, (key, (_, correction)) in enumerate(zip(keys, corrections, strict=True)):
        same_id = stored[key]
        try:
            which, event = corrected([answer.event for answer in same_id], correction)
        except FieldError as error:
            raise RefusedCorrectionError(index, error) from None
        changed[key, which] = same_id[which] = same_id[which]._replace(event=event)
    _rewrite(transaction, list(changed.values()))


def _with_record_ids(
    transaction: Transaction, keys: Iterable[tuple[int, Any]]
) -> defaultdict[tuple[int, Any], list[StoredAnswer]]:
    """For each pair of a student's number and a record id, the answers that have both."""
    rows = transaction.look_up(
        {f"{number} {record_id}": number for number, record_id in keys},
        _COLUMNS,
        "goodfast_answers",
        "student = CAST(given.value AS bigint) AND record_id = substr(given.key, length(given.value) + 2)",
    )
    found = defaultdict(list)
    for row in sorted(rows):
        answer = _from_row(*row)
        found[answer.student, _record_id(answer)].append(answer)
    return found


def _rewrite(transaction: Transaction, answers: list[StoredAnswer]) -> None:
    """Store new marks and concepts. The new stamps tell every worker to compute these students afresh."""
    stamp, differences = new_stamp(), Counter[int]()
    for answer in answers:
        differences[answer.student] += stamp - answer.stamp
    names = tables.answers.columns.keys()
    rows = [dict(zip(names, _as_row(answer._replace(stamp=stamp)), strict=True)) for answer in answers]
    transaction.run(
        "UPDATE goodfast_answers SET correct = :correct, credit = :credit, concepts = :concepts, "
        "stamp = :stamp WHERE student = :student AND arrival = :arrival",
        rows,
    )
    transaction.run("DELETE FROM goodfast_states WHERE student = :student AND revision >= :arrival", rows)
    _add_to_checksums(transaction, differences)


def _add_to_checksums(transaction: Transaction, differences: Mapping[int, int]) -> None:
    transaction.run(
        "UPDATE goodfast_students SET checksum = checksum + :difference WHERE number = :number",
        [{"number": number, "difference": difference} for number, difference in differences.items()],
    )


def _record_id(answer: StoredAnswer) -> str | None:
    """What the column `record_id` holds for an answer."""
    return answer.event.record_id or (answer.copy_hash and tables.HASH_PREFIX + answer.copy_hash)


def _as_row(answer: StoredAnswer) -> tuple[Any, ...]:
    event = answer.event
    return (
        answer.student,
        answer.arrival,
        event.question,
        concepts_as_text(event.concepts),
        event.correct,
        None if math.isnan(event.timestamp) else event.timestamp,
        None if math.isnan(event.elapsed_ms) else event.elapsed_ms,
        _record_id(answer),
        event.bundle_id,
        json.dumps(event.features) if event.features else None,
        None if math.isnan(event.credit) else event.credit,
        event.keeps_order,
        answer.stamp,
    )


def _from_row(student: int, arrival: int, question: str, concepts: str | None, *rest: Any) -> StoredAnswer:
    mark, timestamp, elapsed, record_id, bundle_id, features, credit, keeps_order, stamp = rest
    hashed = record_id is not None and record_id.startswith(tables.HASH_PREFIX)
    event = Event(
        question,
        concepts_from_text(concepts),
        mark,
        math.nan if timestamp is None else timestamp,
        math.nan if elapsed is None else elapsed,
        None if hashed else record_id,
        bundle_id,
        features and json.loads(features),
        math.nan if credit is None else credit,
        bool(keeps_order),
    )
    return StoredAnswer(student, arrival, stamp, record_id[1:] if hashed else None, event)


# A log has few distinct sets of concepts, so each is converted once.
@lru_cache(maxsize=4096)
def concepts_as_text(concepts: tuple[str, ...]) -> str | None:
    """A set of concepts as the store keeps it."""
    return json.dumps(concepts) if concepts else None


@lru_cache(maxsize=4096)
def concepts_from_text(text: str | None) -> tuple[str, ...]:
    """The inverse of `concepts_as_text`."""
    return tuple(json.loads(text)) if text else ()
