"""Short ways to use a store in one transaction."""

from contextlib import closing

from goodfast.serve.store import answers, students
from goodfast.serve.store.database import Store


def append(store, *submissions):
    """How many of each submission's answers were new."""
    with store.writing() as transaction:
        return [receipt.stored for receipt in answers.append(transaction, submissions)]


def correct(store, user_id, correction):
    with store.writing() as transaction:
        answers.correct(transaction, [(user_id, correction)])


def erase(store, user_id):
    with store.writing() as transaction:
        return students.erase(transaction, user_id)


def answers_of(store, user_id):
    """`store` may also be an address."""
    if not isinstance(store, Store):
        with closing(Store(str(store), create=False)) as opened:
            return answers_of(opened, user_id)
    with store.reading() as transaction:
        return answers.of_student(transaction, user_id)
