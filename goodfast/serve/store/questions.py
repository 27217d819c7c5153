"""The catalogue of questions. It outlives every model.

A question gets here from a request, or is copied from a model that is served. What a request has stated
holds until another request changes it. A copied question follows the latest model that knows it.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from goodfast.serve.store.answers import concepts_as_text, concepts_from_text
from goodfast.serve.store.database import Transaction, new_stamp
from goodfast.serve.store.tables import QUESTIONS_FACT
from goodfast.teaching.catalogue import Listing

_COLUMNS = "question_id, concepts, course, retired"


def stamp(transaction: Transaction) -> int | None:
    """A number that is different after any change to the catalogue."""
    return transaction.fact(QUESTIONS_FACT)


def page(transaction: Transaction, after: str, limit: int) -> dict[str, Listing]:
    """The first `limit` questions whose ids come after this one, in the database's order of text."""
    query = f"SELECT {_COLUMNS} FROM goodfast_questions WHERE question_id > :after ORDER BY 1 LIMIT :limit"
    return _listings(transaction.run(query, {"after": after, "limit": limit}))


def every_listing(transaction: Transaction) -> dict[str, Listing]:
    """The whole catalogue, by question."""
    return page(transaction, "", 2**31 - 1)


def stated_listings(transaction: Transaction) -> dict[str, Listing]:
    """The part of the catalogue that requests have written."""
    query = f"SELECT {_COLUMNS} FROM goodfast_questions WHERE stated = :stated ORDER BY 1"
    return _listings(transaction.run(query, {"stated": True}))


def find(transaction: Transaction, ids: Iterable[str]) -> dict[str, Listing]:
    """The listings of those of these questions that are in the catalogue."""
    given = dict.fromkeys(ids, 0)
    return _listings(transaction.look_up(given, _COLUMNS, "goodfast_questions", "question_id = given.key"))


def state(transaction: Transaction, changes: Mapping[str, Mapping[str, Any]]) -> dict[str, Listing]:
    """Set some fields of these questions' listings, adding any that is new. Returns the whole listings."""
    # The stamp is set first, so that those who change the catalogue take turns.
    transaction.set_fact(QUESTIONS_FACT, new_stamp())
    before = find(transaction, changes)
    after = {name: before.get(name, Listing())._replace(**fields) for name, fields in changes.items()}
    _write(transaction, after, stated=True)
    return after


def differing(transaction: Transaction, listings: Mapping[str, Listing]) -> dict[str, Listing]:
    """What `copy` must write to take in a model's listings. They take away no concepts and no course."""
    stored, stated, differs = every_listing(transaction), stated_listings(transaction), {}
    for name, (concepts, course, retired) in listings.items():
        before = stored.get(name, Listing())
        after = Listing(concepts or before.concepts, course or before.course, retired)
        if name not in stated and after != stored.get(name):
            differs[name] = after
    return differs


def copy(transaction: Transaction, listings: Mapping[str, Listing]) -> None:
    """Store listings that no request has stated, except over those that one has."""
    if listings:
        transaction.set_fact(QUESTIONS_FACT, new_stamp())
        _write(transaction, listings, stated=False)


def _write(transaction: Transaction, listings: Mapping[str, Listing], stated: bool) -> None:
    transaction.run(
        f"INSERT INTO goodfast_questions ({_COLUMNS}, stated) "
        "VALUES (:question_id, :concepts, :course, :retired, :stated) "
        "ON CONFLICT (question_id) DO UPDATE SET concepts = excluded.concepts, course = excluded.course, "
        "retired = excluded.retired, stated = excluded.stated "
        "WHERE excluded.stated OR NOT goodfast_questions.stated",
        [
            listing._asdict()
            | {"question_id": name, "concepts": concepts_as_text(listing.concepts), "stated": stated}
            for name, listing in listings.items()
        ],
    )


def _listings(rows: list[Any]) -> dict[str, Listing]:
    return {
        name: Listing(concepts_from_text(concepts), course, bool(retired))
        for name, concepts, course, retired in rows
    }
