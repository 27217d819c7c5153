"""Saved states, which spare replaying a long history."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from goodfast.serve.store.database import Transaction


class SavedState(NamedTuple):
    """A serialised state of a student's answers up to `revision`, whose stamps give `checksum`."""

    revision: int
    checksum: int
    state: bytes
    profile: str | None = None


def find(transaction: Transaction, numbers: Iterable[int], model: str) -> dict[int, SavedState]:
    """The states that the model with this fingerprint has saved for any of these students."""
    rows = transaction.look_up(
        dict.fromkeys(numbers, model),
        "student, revision, checksum, state, profile",
        "goodfast_states",
        "student = CAST(given.key AS bigint) AND model = given.value",
    )
    return {number: SavedState(*saved) for number, *saved in rows}


def save(transaction: Transaction, states: Mapping[int, SavedState], model: str) -> None:
    """Keep these states, by student's number, in place of earlier ones. Erased students are left out."""
    transaction.run(
        "INSERT INTO goodfast_states (student, model, revision, checksum, state, profile) "
        "SELECT number, :model, :revision, :checksum, :state, :profile "
        f"FROM goodfast_students WHERE number = :number {transaction.dialect.unless_locked} "
        "ON CONFLICT (student) DO UPDATE SET model = excluded.model, revision = excluded.revision, "
        "checksum = excluded.checksum, state = excluded.state, profile = excluded.profile",
        [{"number": number, "model": model, **saved._asdict()} for number, saved in sorted(states.items())],
    )


def unsaved_answers(
    transaction: Transaction, model: str, after: int, limit: int
) -> list[tuple[int, str, int]]:
    """For the next `limit` students after the number `after`: that number, their id, and at most how many
    of their answers no saved state of the model with this fingerprint includes.
    """
    return transaction.run(
        "SELECT number, user_id, revision - coalesce("
        "(SELECT saved.revision FROM goodfast_states AS saved WHERE student = number AND model = :model), 0) "
        "FROM goodfast_students WHERE number > :after ORDER BY number LIMIT :limit",
        {"model": model, "after": after, "limit": limit},
    )
