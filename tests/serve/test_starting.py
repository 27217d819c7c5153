"""What keeps the service from starting, and the token."""

import socket

import pytest
import uvicorn

from goodfast.errors import ArgumentError, ModelFileError
from goodfast.serve.server import run
from goodfast.serve.settings import ServiceSettings
from tests.serve.running import serve


@pytest.fixture
def never_starts(monkeypatch):
    monkeypatch.setattr(uvicorn, "run", lambda *_, **__: pytest.fail("The server would have started."))


def settings(model, store):
    return ServiceSettings(str(model), str(store), token=None, cache_mb=1, loading={})


@pytest.mark.parametrize(
    "host", ["0.0.0.0", "::", "", "0", "192.0.2.1", "school.example", "localhost.example"]
)
def test_an_address_beyond_loopback_needs_a_token(never_starts, monkeypatch, model, tmp_path, host):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("A socket would have opened."))
    with pytest.raises(ArgumentError, match="GOODFAST_TOKEN"):
        run(settings(model, tmp_path / "students.db"), host, 0, 1)
    assert not any(tmp_path.iterdir())


def test_mistakes_are_named_before_anything_is_made(never_starts, model, tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(ArgumentError, match="already in use"),
    ):
        run(settings(model, tmp_path / "students.db"), "127.0.0.1", taken.getsockname()[1], 1)
    with pytest.raises(ModelFileError, match="No model"):
        run(settings(tmp_path / "missing", tmp_path / "students.db"), "127.0.0.1", 0, 1)
    with pytest.raises(ArgumentError, match="in the model's folder"):
        run(settings(model, model / "students.db"), "127.0.0.1", 0, 1)
    assert not any(tmp_path.iterdir()) and not (model / "students.db").exists()


def test_with_a_token_every_path_but_health_needs_it(model, tmp_path):
    with serve(model, tmp_path / "students.db", env={"GOODFAST_TOKEN": "open-sesame"}) as server:
        client, right = server.client, {"authorization": "Bearer open-sesame"}
        schema = client.get("/openapi.json", headers=right).json()
        assert schema["security"] == [{"token": []}]
        requests = [(method, path) for path, methods in schema["paths"].items() for method in methods]
        for method, path in [*requests, ("get", "/openapi.json"), ("get", "/health/../metrics/x")]:
            for wrong in ("", "Bearer", "Bearer open-sesam", "Basic open-sesame", "open-sesame"):
                response = client.request(method, path, headers={"authorization": wrong})
                assert response.status_code == (200 if path == "/health" else 401)

        answer = {"question_id": "q1", "correct": True}
        behind_a_proxy = right | {"host": "goodfast.school.example"}
        assert client.post("/students/ann/answers", json=answer, headers=behind_a_proxy).status_code == 200
        assert (
            client.get("/students/ann", headers=right | {"origin": "https://other.example"}).status_code
            == 403
        )
        assert "open-sesame" not in server.output
