"""The service's requests. Each function's docstring is its description in /openapi.json."""

from itertools import repeat
from typing import Annotated, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from fastapi import Body, FastAPI, HTTPException, Query, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from goodfast.data.events import Candidates
from goodfast.inference.live.advance import advance
from goodfast.serve import messages, metrics, parsing
from goodfast.serve.messages import IdInPath
from goodfast.serve.service import Service
from goodfast.serve.shortcut import Endpoint
from goodfast.teaching.progress import mastery_table
from goodfast.teaching.recommend import recommend

_UNKNOWN_STUDENT: dict[int | str, dict[str, Any]] = {
    404: {"model": messages.Problems, "description": "Nothing is stored about this student."}
}


def add_routes(app: FastAPI, service: Service) -> list[Endpoint]:
    """Add every route to `app`. Returns the functions of the two busiest, for `Shortcut`."""

    @app.post("/students/{id}/answers")
    async def answers(id: IdInPath, body: Annotated[messages.OneOrMoreAnswers, Body()]) -> messages.Receipt:
        """Store one answer or a list: all of them, or none. The response is sent once they are on disk."""
        events = parsing.events_from(body, service.model.fitted.schema)
        stored = await service.add_answers(id, events)
        return {"stored": stored, "repeated": len(events) - stored}

    @app.post("/students/{id}/predictions")
    async def predictions(
        id: IdInPath, body: Annotated[messages.Questions, Body()]
    ) -> messages.Probabilities:
        """For each question, the chance of a right answer if it came next."""
        asked = parsing.candidates_from(body, service.model.fitted.schema)
        prediction = await service.predict(id, asked)
        result: messages.Probabilities = {"probabilities": prediction.probabilities.tolist()}
        pairs = zip(asked.questions, asked.concepts or repeat(()), strict=False)
        if unknown := [pair[0] for pair in pairs if prediction.fitted.catalogue.is_unknown(*pair)]:
            result["unknown"] = unknown
        return result

    @app.get("/students/{id}/recommendations")
    async def recommendations(
        id: IdInPath, options: Annotated[messages.RecommendationOptions, Query()]
    ) -> messages.Recommendations:
        """The questions to practise next, best first."""
        now = parsing.milliseconds(options.timestamp, service.model.fitted.schema, ("query", "timestamp"))
        fitted, state, progress, _ = await service.predict(id, None)

        def predict(questions: list[str]) -> np.ndarray:
            return advance(fitted, [(state, (), Candidates(questions, None, now))])[1][0]

        chosen = options.model_dump(exclude={"timestamp"}, exclude_unset=True)
        table = await service.in_thread(
            lambda: recommend(fitted.catalogue, progress, predict, timestamp_ms=now, **chosen)
        )
        return {"recommendations": _records(table)}

    @app.get("/students/{id}/mastery")
    async def mastery(id: IdInPath, options: Annotated[messages.MasteryOptions, Query()]) -> messages.Mastery:
        """What the student has shown on each concept."""
        now = parsing.milliseconds(options.timestamp, service.model.fitted.schema, ("query", "timestamp"))
        fitted, _, progress, _ = await service.predict(id, None)
        table = await service.in_thread(
            lambda: mastery_table(fitted.catalogue, progress, options.concepts, now)
        )
        rows = _records(table.reset_index())
        not_attempted = dict.fromkeys(("mastery", "low", "high"))
        return {"mastery": [row if row["answers"] else row | not_attempted for row in rows]}

    @app.get("/students/{id}", responses=_UNKNOWN_STUDENT)
    async def record(id: IdInPath) -> messages.StudentRecord:
        """Export all that is stored about a student."""
        events = await service.in_thread(lambda: service.store.answers_of(id))
        if events is None:
            raise HTTPException(404, "Nothing is stored about this student.")
        stored = await service.in_thread(lambda: list(map(parsing.as_stored_answer, events)))
        return {"user_id": id, "answers": stored}

    @app.delete("/students/{id}", status_code=204, responses=_UNKNOWN_STUDENT)
    async def erase(id: IdInPath) -> None:
        """Erase all that is stored about a student."""
        if not await service.in_thread(lambda: service.store.erase(id)):
            raise HTTPException(404, "Nothing is stored about this student.")

    @app.get("/health")
    async def health() -> messages.Health:
        """Check that the store can be read, and name the model in use. This needs no token."""
        await service.in_thread(service.store.ping)
        fitted = service.model.fitted
        model: messages.ModelInUse = {
            "name": fitted.model.plan.label,
            "fingerprint": fitted.fingerprint,
            "outdated": service.model.outdated,
        }
        return {"status": "ok", "version": app.version, "model": model}

    @app.get("/metrics", response_class=PlainTextResponse)
    def prometheus_metrics() -> Response:
        """Metrics in Prometheus's text format."""
        return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    return [answers, predictions]


def _records(table: pd.DataFrame) -> list[Any]:
    """A table's rows as dictionaries of Python's own values, with None for a missing one."""
    columns = [pa.array(column).to_pylist() for _, column in table.items()]
    return [dict(zip(table.columns, row, strict=True)) for row in zip(*columns, strict=True)]
