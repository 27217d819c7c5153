"""A connection to PostgreSQL that gives up on a silent server, which the server's own time limits cannot."""

import math
import time
from typing import Any

import psycopg
from psycopg.abc import PQGen


class ImpatientConnection(psycopg.Connection):
    """Closes itself, and raises `OperationalError`, once the server has been silent for `patience_s`."""

    patience_s = math.inf

    def wait(self, gen: PQGen[Any], *arguments: Any, **options: Any) -> Any:
        """Run one exchange with the server. Every statement, commit and ping comes through here."""
        return super().wait(self._until_silent(gen), *arguments, **options)

    def _until_silent(self, exchange: PQGen[Any]) -> PQGen[Any]:
        last_heard = time.monotonic()
        try:
            waiting_for = next(exchange)
            while True:
                # Ten times a second, psycopg says that the socket is not ready.
                if ready := (yield waiting_for):
                    last_heard = time.monotonic()
                elif time.monotonic() - last_heard > self.patience_s:
                    self.pgconn.finish()
                    raise psycopg.OperationalError(f"no response in {self.patience_s:g} seconds")
                waiting_for = exchange.send(ready)
        except StopIteration as finished:
            return finished.value
