"""Joins a model's catalogue of questions with the store's."""

from collections.abc import Mapping

from goodfast.fitted import Fitted
from goodfast.serve.store import questions
from goodfast.serve.store.database import Store
from goodfast.teaching.catalogue import Listing


def copy_to_store(fitted: Fitted, store: Store) -> None:
    """Have the store keep the model's questions, so that no later model is without them."""
    with store.reading() as transaction:
        differing = questions.differing(transaction, fitted.catalogue.listings())
    if differing:
        with store.writing() as transaction:
            questions.copy(transaction, differing)


def with_listings(fitted: Fitted, listings: Mapping[str, Listing]) -> Fitted:
    """The model with the store's questions, as far as a model of its kind can take them."""
    vocabulary = fitted.vocabulary
    if not vocabulary.has_questions:  # its only questions are its sets of concepts
        listings = {name: listing for name, listing in listings.items() if name in vocabulary.questions.code}
    if not (vocabulary.has_questions and vocabulary.has_concepts):  # the concepts wait for the next model
        listings = {name: listing._replace(concepts=()) for name, listing in listings.items()}
    return fitted.with_catalogue(fitted.catalogue.with_listings(listings))
