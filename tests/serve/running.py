"""Runs `goodfast serve` as a real process on loopback."""

import gc
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress

import httpx

PATIENCE_S = 300  # only a failing test waits this long


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, what):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting until {what}."
        time.sleep(0.05)
    return value


class Server:
    """A process that listens on `--port`, and a client for it. It is killed when its `with` block ends."""

    def __init__(self, *arguments, env=None):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = self.new_client()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed on exit)
        own = {
            name: value
            for name, value in os.environ.items()
            if name not in ("GOODFAST_TOKEN", "GOODFAST_STORE")
        }
        self.process = subprocess.Popen(
            [sys.executable, *map(str, arguments), "--port", str(self.port)],
            stdout=self._log,
            stderr=self._log,
            env=own | (env or {}),
            process_group=0,
        )

    def __enter__(self):
        try:
            wait_until(self._answers, "the server answers")
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        self.client.close()
        self._log.close()

    def new_client(self):
        """A client with connections of its own."""
        limits = httpx.Limits(keepalive_expiry=60)
        return httpx.Client(
            base_url=self.url, timeout=PATIENCE_S, limits=limits, trust_env=False, verify=False
        )

    def kill(self):
        """kill -9, for the process and its workers."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    @property
    def output(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode()

    def _answers(self):
        assert self.process.poll() is None, self.output
        with suppress(httpx.TransportError):
            return self.client.get("/health")


def serve(model, store, *options, env=None):
    return Server("-m", "goodfast", "serve", model, "--store", store, *options, env=env)


@contextmanager
def in_process(model, store, cache_mb=100):
    """A client of a worker in this process, which starts far sooner than a server."""
    from fastapi.testclient import TestClient

    from goodfast.serve.app import create_app
    from goodfast.serve.settings import ServiceSettings

    app = create_app(ServiceSettings(str(model), str(store), None, cache_mb, {}))
    try:
        with TestClient(app, base_url="http://localhost") as client:
            yield client
    finally:
        gc.unfreeze()
