"""A load generator for servers on loopback. It is light enough to leave the server the bottleneck."""

import asyncio
import json
import random
import re
import time

import numpy as np
import uvloop

_CONTENT_LENGTH = re.compile(rb"content-length: (\d+)")
TIME_LIMIT_S = 600


def request(path: str, body: object = None) -> bytes:
    """A POST of JSON or, with no body, a GET, as it goes on the wire."""
    if body is None:
        return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
    data = json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data


def send_all(port: int, scripts: list[list[bytes]], rate: float | None = None) -> np.ndarray:
    """Send each script on a connection of its own, and return every request's latency in seconds.

    Args:
        port: on 127.0.0.1.
        scripts: for each connection, the requests that it sends, each after the response to the last.
        rate: requests a second over all connections, at random moments. Latency then counts from the moment
            at which a request was due, so a stall also counts against the requests that it held up.
            By default every request is sent as soon as it can be.
    """

    async def run() -> list[list[float]]:
        each = None if rate is None else rate / len(scripts)
        connections = (_send(port, script, each, random.Random(n)) for n, script in enumerate(scripts))
        return await asyncio.wait_for(asyncio.gather(*connections), TIME_LIMIT_S)

    return np.concatenate(uvloop.run(run()))


async def _send(port: int, script: list[bytes], rate: float | None, rng: random.Random) -> list[float]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    latencies, due = [], time.perf_counter()
    for data in script:
        if rate is None:
            started = time.perf_counter()
        elif (wait := (due := due + rng.uniform(0.5, 1.5) / rate) - time.perf_counter()) > 0:
            await asyncio.sleep(wait)
            started = time.perf_counter()  # the timer's own lateness is not the server's
        else:
            started = due
        writer.write(data)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(_CONTENT_LENGTH.search(head)[1]))
        latencies.append(time.perf_counter() - started)
        assert head.startswith(b"HTTP/1.1 200"), (head, body)
    writer.close()
    return latencies
