"""Requests that store, correct, predict from, export and erase students' answers."""

import math
from itertools import repeat
from typing import Annotated

from fastapi import Body, FastAPI, HTTPException, Query, Response
from pydantic_core import to_json

from goodfast.data.events import Event
from goodfast.data.fields import FieldError
from goodfast.data.log import UNANSWERED
from goodfast.fitted import Fitted
from goodfast.serve.messages import parsing, requests, responses
from goodfast.serve.messages.fields import IdInPath
from goodfast.serve.routes.busy import BusyRoute
from goodfast.serve.routes.replies import may_be_missing, next_page
from goodfast.serve.service import LONG_JOB_ANSWERS, Service
from goodfast.serve.store import answers as stored_answers
from goodfast.serve.store import groups, students
from goodfast.serve.store.database import Store

_UNKNOWN = "Nothing is stored about this student."


def add_routes(app: FastAPI, service: Service) -> None:
    """Add these routes to `app`."""

    async def answers(id: IdInPath, body: Annotated[requests.Answers, Body()]) -> responses.Receipt:
        """Store one answer or a list: all of them, or none. The response is sent once they are on disk."""
        try:
            receipt = await service.add_answers(id, parsing.events_from(body, service.schema))
        except FieldError as error:  # an answer does not go with the stored one of the same id
            raise parsing.refusal(("body",), error) from None
        return {"stored": receipt.stored, "repeated": receipt.repeated, "conflicting": receipt.conflicting}

    async def predictions(
        id: IdInPath, body: Annotated[requests.Questions, Body()]
    ) -> responses.Probabilities:
        """For each question, the chance of a right answer if it came next."""
        asked = parsing.candidates_from(body, service.schema)
        fitted, prediction = await service.predict(id, asked)
        result: responses.Probabilities = {"probabilities": prediction.probabilities.tolist()}
        pairs = zip(asked.questions, asked.concepts or repeat(()), strict=False)
        if unknown := [pair[0] for pair in pairs if fitted.catalogue.is_unknown(*pair)]:
            result["unknown"] = unknown
        return result

    for endpoint in (answers, predictions):
        path = f"/students/{{id}}/{endpoint.__name__}"
        app.router.add_api_route(path, endpoint, methods=["POST"], route_class_override=BusyRoute)

    @app.patch("/answers")
    async def correct(body: Annotated[requests.Corrections, Body()]) -> responses.Corrected:
        """Change the marks of stored answers, or void them: all of them, or none."""
        try:
            await service.write(stored_answers.correct, parsing.corrections_from(body))
        except stored_answers.RefusedCorrectionError as refused:
            raise parsing.refusal(("body", refused.index), refused.error) from None
        return {"corrected": len(body)}

    @app.get("/students")
    async def list_students(page: Annotated[requests.Page, Query()]) -> responses.StudentPage:
        """The ids of the students who have answers, a page at a time."""
        ids, after = next_page(
            await service.read(students.page, page.after or "", page.limit + 1), page.limit
        )
        return {"user_ids": ids, "next": after}

    @app.get("/students/{id}", response_model=responses.StudentRecord, responses=may_be_missing(_UNKNOWN))
    async def record(id: IdInPath) -> Response:
        """Export all that is stored about a student."""
        student, fitted = (await service.read(students.find, [id])).get(id), service.model.saved
        if student and student.revision > LONG_JOB_ANSWERS:
            content = await service.in_process(record_as_json, fitted, id)
        else:
            content = await service.in_thread(lambda: record_as_json(fitted, service.store, id))
        if content is None:
            raise HTTPException(404, _UNKNOWN)
        return Response(content, media_type="application/json")

    @app.delete("/students/{id}", status_code=204, responses=may_be_missing(_UNKNOWN))
    async def erase(id: IdInPath) -> None:
        """Erase all that is stored about a student."""
        if not await service.erase(id):
            raise HTTPException(404, _UNKNOWN)


def record_as_json(_: Fitted, store: Store, user_id: str) -> bytes | None:
    """A student's `StudentRecord`, or None if nothing is stored about them."""
    with store.reading() as transaction:
        events = stored_answers.of_student(transaction, user_id) or []
        group_ids = groups.of_student(transaction, user_id)
    standing = [_as_stored_answer(event) for event in events if event.correct != UNANSWERED]
    record: responses.StudentRecord = {"user_id": user_id, "answers": standing}
    if voided := [_as_stored_answer(event) for event in events if event.correct == UNANSWERED]:
        record["voided"] = voided
    if group_ids:
        record["groups"] = group_ids
    return to_json(record) if events or group_ids else None


def _as_stored_answer(event: Event) -> responses.StoredAnswer:
    answer: responses.StoredAnswer = {
        "question_id": event.question,
        "correct": None if event.correct == UNANSWERED else bool(event.correct),
        "record_id": event.record_id,
        "concepts": list(event.concepts),
        "timestamp": parsing.as_datetime(event.timestamp),
        "elapsed_ms": None if math.isnan(event.elapsed_ms) else event.elapsed_ms,
        "bundle_id": event.bundle_id,
        "features": event.features,
    }
    if not math.isnan(event.credit):
        answer["credit"] = event.credit
    return answer
