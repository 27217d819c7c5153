"""Starts the service: checks its settings, then hands it to uvicorn's workers."""

import json
import logging
import os
import socket
import tempfile
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from goodfast.errors import ArgumentError
from goodfast.serve.guards import is_loopback
from goodfast.serve.orphans import end_with_parent
from goodfast.serve.settings import ServiceSettings
from goodfast.serve.store.database import Store
from goodfast.serve.store.engines import sqlite_file

# uvicorn starts each worker afresh from a function's name, so the settings reach it in the environment.
_SETTINGS_VARIABLE = "GOODFAST_SERVE_SETTINGS"
SHUTDOWN_WAIT_S = 10  # for the requests that are under way
logger = logging.getLogger("goodfast")


def run(settings: ServiceSettings, host: str, port: int, workers: int) -> None:
    """Serve until interrupted. Whatever would keep a worker from starting is raised here first."""
    if settings.token is None and not is_loopback(host):
        raise ArgumentError(
            f"Anyone who can reach {host!r} could read and erase students' records. Set a token, in "
            "GOODFAST_TOKEN or with --token, or leave --host at 127.0.0.1."
        )
    _check_address(host, port)
    _check_model_and_store(settings)
    os.environ[_SETTINGS_VARIABLE] = json.dumps(asdict(settings))
    with ExitStack() as stack:
        if workers > 1:  # any worker may be asked for /metrics, so they share their counts through files
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="goodfast-metrics-"))
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        uvicorn.run(
            f"{__name__}:worker_app",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            access_log=False,  # paths hold students' ids
            proxy_headers=False,
            ws="none",
            timeout_keep_alive=75,  # longer than a load balancer keeps its own idle connections
            timeout_graceful_shutdown=SHUTDOWN_WAIT_S,
            timeout_worker_healthcheck=60,  # loading a model on a busy machine is no sign of a hang
        )


def worker_app() -> ASGIApp:
    """The application of one worker, from the settings that `run` left for it."""
    # Imported only now, since the metrics look for the workers' shared folder as they are made.
    from goodfast.serve.app import create_app

    end_with_parent()  # a worker that was left would keep the port from the next server
    if not logger.handlers:  # a worker of its own process
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
    return create_app(ServiceSettings(**json.loads(os.environ[_SETTINGS_VARIABLE])))


def _check_address(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "the host is unknown"
        raise ArgumentError(f"Cannot listen on {host}, port {port}: {reason}. Choose another.") from error


def _check_model_and_store(settings: ServiceSettings) -> None:
    from goodfast.tracer import Tracer

    Tracer.load(settings.model, **settings.loading)
    file = sqlite_file(settings.store)
    if file is not None and Path(settings.model).expanduser().resolve() in file.resolve().parents:
        raise ArgumentError(
            f"The store {file} lies in the model's folder, where a new model could replace it. "
            "Choose another place with --store."
        )
    # Opening the store upgrades it, which may take longer than a worker waits.
    with closing(Store(settings.store)) as store:
        logger.info(f"Serving {settings.model}, with the students in {store.name}.")
