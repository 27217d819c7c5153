"""Requests about a group of students, such as a class."""

from typing import Annotated, Any

from fastapi import Body, FastAPI, HTTPException, Query, Response
from fastapi.responses import HTMLResponse

from goodfast.fitted import Fitted
from goodfast.serve import transfer
from goodfast.serve.messages import parsing, requests, responses
from goodfast.serve.messages.fields import IdInPath
from goodfast.serve.routes.replies import may_be_missing, table_response
from goodfast.serve.service import Service
from goodfast.serve.store import groups, students
from goodfast.serve.store.database import Store
from goodfast.teaching.tables import group_mastery as mastery_of_students

_UNKNOWN = "There is no such group."
_NO_ANSWERS = "None of the group's students has answered yet."
_REPORT: dict[Any, Any] = may_be_missing(f"{_UNKNOWN} Or: {_NO_ANSWERS}") | {
    200: {"content": {"text/html": {}}}
}


def add_routes(app: FastAPI, service: Service) -> None:
    """Add these routes to `app`."""
    missing = may_be_missing(_UNKNOWN)

    async def members_of(id: str) -> list[str]:
        if (members := await service.read(groups.members, id)) is None:
            raise HTTPException(404, _UNKNOWN)
        return members

    @app.put("/groups/{id}")
    async def put_group(id: IdInPath, body: Annotated[requests.Members, Body()]) -> responses.Group:
        """Name a group's students, in place of any that it had."""
        await service.write(groups.put, id, body["user_ids"])
        return {"group_id": id, "user_ids": sorted(set(body["user_ids"]))}

    @app.get("/groups/{id}", responses=missing)
    async def group(id: IdInPath) -> responses.Group:
        """A group's students."""
        return {"group_id": id, "user_ids": await members_of(id)}

    @app.delete("/groups/{id}", status_code=204, responses=missing)
    async def delete_group(id: IdInPath) -> None:
        """Forget a group. Its students' answers stay."""
        if not await service.write(groups.delete, id):
            raise HTTPException(404, _UNKNOWN)

    @app.get("/groups/{id}/mastery", response_model=responses.GroupMastery, responses=missing)
    async def group_mastery(id: IdInPath, options: Annotated[requests.MasteryOptions, Query()]) -> Response:
        """What each of a group's students has shown on each concept that they have attempted."""
        now, members = parsing.time_from(options, service.schema), await members_of(id)
        fitted, found = await service.profiles(members)
        profiles = {user_id: student.profile for user_id, student in zip(members, found, strict=True)}
        return await service.in_thread(
            lambda: table_response(
                "mastery", mastery_of_students(fitted.catalogue, profiles, options.concepts, now)
            )
        )

    @app.get("/groups/{id}/report", response_class=Response, responses=_REPORT)
    async def group_report(id: IdInPath, options: Annotated[requests.Moment, Query()]) -> Response:
        """The teacher's report on a group, as one HTML page that needs no network and runs no script."""
        now, members = parsing.time_from(options, service.schema), await members_of(id)
        fitted = await service.read(service.model.current)
        if (page := await service.in_process(report_page, fitted, id, members, now)) is None:
            raise HTTPException(404, _NO_ANSWERS)
        return HTMLResponse(page)


def report_page(fitted: Fitted, store: Store, title: str, user_ids: list[str], time_ms: float) -> str | None:
    """The report on these students' stored answers, or None if they have none."""
    from goodfast.report.page import report_html  # only the process that writes reports needs it

    with store.reading() as transaction:
        log = transfer.stored_log(transaction, students.find(transaction, user_ids), fitted)
    if log is None:
        return None
    return report_html(fitted, log, title=title, timestamp=parsing.as_datetime(time_ms))
