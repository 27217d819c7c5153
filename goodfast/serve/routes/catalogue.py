"""Requests that list and change the catalogue of questions."""

from typing import Annotated

from fastapi import Body, FastAPI, HTTPException, Query

from goodfast.serve.messages import parsing, requests, responses
from goodfast.serve.messages.fields import IdInPath
from goodfast.serve.routes.replies import may_be_missing, next_page
from goodfast.serve.service import Service
from goodfast.serve.store import questions
from goodfast.teaching.catalogue import Listing

_UNKNOWN = "The catalogue has no such question."


def add_routes(app: FastAPI, service: Service) -> None:
    """Add these routes to `app`."""

    @app.put("/questions")
    async def put_questions(body: Annotated[requests.QuestionChanges, Body()]) -> responses.Questions:
        """Add or change one question or a list. The other questions stay as they are."""
        listings = await service.write(questions.state, parsing.listings_from(body, service.schema))
        return {"questions": [_as_question(*pair) for pair in listings.items()]}

    @app.get("/questions")
    async def list_questions(page: Annotated[requests.Page, Query()]) -> responses.QuestionPage:
        """The catalogue, retired questions included, a page at a time."""
        listings = await service.read(questions.page, page.after or "", page.limit + 1)
        ids, after = next_page(listings, page.limit)
        return {"questions": [_as_question(name, listings[name]) for name in ids], "next": after}

    @app.delete("/questions/{id}", status_code=204, responses=may_be_missing(_UNKNOWN))
    async def retire_question(id: IdInPath) -> None:
        """Stop recommending a question. Answers to it still count, and it can still be predicted."""
        if not await service.read(questions.find, [id]):
            raise HTTPException(404, _UNKNOWN)
        await service.write(questions.state, {id: {"retired": True}})


def _as_question(name: str, listing: Listing) -> responses.Question:
    concepts, course, retired = listing
    return {"question_id": name, "concepts": list(concepts), "course": course, "retired": retired}
