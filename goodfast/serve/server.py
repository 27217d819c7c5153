"""Starts the service: checks its settings, then hands it to uvicorn's workers."""

import json
import logging
import os
import socket
import tempfile
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from goodfast.errors import ArgumentError
from goodfast.serve.guards import is_loopback

# uvicorn starts each worker afresh from a function's name, so the settings reach it in the environment.
_SETTINGS_VARIABLE = "GOODFAST_SERVE_SETTINGS"
logger = logging.getLogger("goodfast")


@dataclass(frozen=True)
class ServiceSettings:
    """What each worker needs to know.

    Args:
        model: the folder of a saved model.
        store: the path of a SQLite file, or a `postgresql://` URL.
        token: the bearer token that requests must carry, if any.
        cache_mb: the memory in which a worker keeps students' states.
        loading: further arguments of `KnowledgeTracer.load`.
    """

    model: str
    store: str
    token: str | None
    cache_mb: int
    loading: dict[str, Any]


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
            timeout_worker_healthcheck=60,  # importing torch on a busy machine is no sign of a hang
        )


def worker_app() -> ASGIApp:
    """The application of one worker, from the settings that `run` left for it."""
    import torch
    from threadpoolctl import threadpool_limits

    from goodfast.serve.app import create_app

    if not logger.handlers:  # a worker of its own process
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
    # A pass is too small to share among cores. More workers use them better.
    torch.set_num_threads(1)
    threadpool_limits(1)
    return create_app(ServiceSettings(**json.loads(os.environ[_SETTINGS_VARIABLE])))


def _check_address(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "the host is unknown"
        raise ArgumentError(f"Cannot listen on {host}, port {port}: {reason}. Choose another.") from error


def _check_model_and_store(settings: ServiceSettings) -> None:
    from goodfast.serve.database import sqlite_file
    from goodfast.serve.store import Store
    from goodfast.tracer import Tracer

    Tracer.load(settings.model, **settings.loading)
    file = sqlite_file(settings.store)
    if file is not None and Path(settings.model).expanduser().resolve() in file.resolve().parents:
        raise ArgumentError(
            f"The store {file} lies in the model's folder, where a new model could replace it. "
            "Choose another place with --store."
        )
    with closing(Store(settings.store)) as store:
        logger.info(f"Serving {settings.model}, with the students in {store.database.name}.")
