"""Requests for what one student has learned, and should do next."""

from typing import Annotated

import numpy as np
from fastapi import FastAPI, Query, Response

from goodfast.data.events import Candidates
from goodfast.inference.live.advance import advance
from goodfast.serve.messages import parsing, requests, responses
from goodfast.serve.messages.fields import IdInPath
from goodfast.serve.routes.replies import table_response
from goodfast.serve.service import Service
from goodfast.teaching.ability import ability as estimate_ability
from goodfast.teaching.recommend import recommend
from goodfast.teaching.review import due as due_questions
from goodfast.teaching.tables import mastery_table


def add_routes(app: FastAPI, service: Service) -> None:
    """Add these routes to `app`."""

    @app.get("/students/{id}/recommendations", response_model=responses.Recommendations)
    async def recommendations(
        id: IdInPath, options: Annotated[requests.RecommendationOptions, Query()]
    ) -> Response:
        """The questions to practise next, best first."""
        now = parsing.time_from(options, service.schema)
        fitted, student = await service.predict(id, None)
        chosen = options.model_dump(exclude={"timestamp"}, exclude_unset=True)
        chosen |= {"timestamp_ms": now, "seed": id}

        def predict(questions: list[str]) -> np.ndarray:
            return advance(fitted, [(student.summary.state, (), Candidates(questions, None, now))])[1][0]

        table = await service.in_thread(
            lambda: recommend(fitted.catalogue, student.profile, predict, **chosen)
        )
        return table_response("recommendations", table)

    @app.get("/students/{id}/mastery", response_model=responses.Mastery)
    async def mastery(id: IdInPath, options: Annotated[requests.MasteryOptions, Query()]) -> Response:
        """What the student has shown on each concept."""
        now = parsing.time_from(options, service.schema)
        fitted, student = await service.predict(id, None)

        def respond() -> Response:
            table = mastery_table(fitted.catalogue, student.profile, options.concepts, now).reset_index()
            attempted = table["answers"].to_numpy() > 0
            for name in ("mastery", "low", "high"):
                table[name] = np.where(attempted, table[name], np.nan)
            return table_response("mastery", table)

        return await service.in_thread(respond)

    @app.get("/students/{id}/ability", response_model=responses.Ability)
    async def ability(id: IdInPath) -> dict[str, float]:
        """The student's ability over all concepts, as a placement test estimates it."""
        fitted, student = await service.predict(id, None)
        return (
            await service.in_thread(lambda: estimate_ability(fitted.catalogue, student.profile))
        )._asdict()

    @app.get("/students/{id}/due", response_model=responses.Due)
    async def due(id: IdInPath, options: Annotated[requests.DueOptions, Query()]) -> Response:
        """When each question that the student has answered should be reviewed."""
        fitted, student = await service.predict(id, None)
        return await service.in_thread(
            lambda: table_response("due", due_questions(fitted.catalogue, student.profile, options.retention))
        )
