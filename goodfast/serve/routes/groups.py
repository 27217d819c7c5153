"""Requests about a group of students, such as a class."""

from typing import Annotated

from fastapi import Body, FastAPI, HTTPException

from goodfast.serve.messages import requests, responses
from goodfast.serve.messages.fields import IdInPath
from goodfast.serve.routes.replies import may_be_missing
from goodfast.serve.service import Service
from goodfast.serve.store import groups

_UNKNOWN = "There is no such group."
_NO_ANSWERS = "None of the group's students has answered yet."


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
