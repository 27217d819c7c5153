"""Finding, listing and erasing students."""

from collections.abc import Iterable
from typing import NamedTuple

from goodfast.serve.store.database import Transaction


class StoredStudent(NamedTuple):
    """A student's row: the number that stands for them, and what their answers have come to."""

    number: int
    revision: int
    checksum: int


def find(transaction: Transaction, user_ids: Iterable[str], lock: bool = False) -> dict[str, StoredStudent]:
    """The rows of those of these students who are in the store, by their ids.

    With `lock`, nobody else changes their answers until the transaction ends.
    """
    rows = transaction.look_up(
        dict.fromkeys(sorted(user_ids), 0),  # every writer locks in this order, so none waits in a circle
        "user_id, number, revision, checksum",
        "goodfast_students",
        "user_id = given.key",
        transaction.dialect.for_change if lock else "",
    )
    return {user_id: StoredStudent(*row) for user_id, *row in rows}


def page(transaction: Transaction, after: str, limit: int) -> dict[str, StoredStudent]:
    """The first `limit` students whose ids come after this one, in the database's order of text."""
    rows = transaction.run(
        "SELECT user_id, number, revision, checksum FROM goodfast_students "
        "WHERE user_id > :after ORDER BY user_id LIMIT :limit",
        {"after": after, "limit": limit},
    )
    return {user_id: StoredStudent(*row) for user_id, *row in rows}


def everyone(transaction: Transaction) -> dict[str, StoredStudent]:
    """Every student's row, by id."""
    return page(transaction, "", 2**31 - 1)


def erase(transaction: Transaction, user_id: str) -> bool:
    """Delete all that is stored about a student. Returns whether there was anything."""
    given = {"user_id": user_id}
    groups = transaction.run("DELETE FROM goodfast_members WHERE user_id = :user_id RETURNING 1", given)
    # The student's row goes before their answers: deleting it waits for anyone who is adding to them.
    numbers = transaction.run(
        "DELETE FROM goodfast_students WHERE user_id = :user_id RETURNING number", given
    )
    for (number,) in numbers:
        for table in ("goodfast_answers", "goodfast_states"):
            transaction.run(f"DELETE FROM {table} WHERE student = :number", {"number": number})
    return bool(groups or numbers)
