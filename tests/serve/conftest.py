import os

import pytest

import goodfast
from tests.serve import postgresql as postgresql_server
from tests.serve.school import school


@pytest.fixture(scope="session")
def tracer():
    return goodfast.KnowledgeTracer(epochs=1, window=10, progress=False).fit(school())


@pytest.fixture(scope="session")
def model(tracer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served") / "model"
    tracer.save(folder)
    return folder


@pytest.fixture(scope="session")
def postgresql():
    if postgresql_server.programs() is None:
        assert not os.environ.get("GOODFAST_REQUIRE_POSTGRESQL"), "PostgreSQL is not installed."
        pytest.skip("PostgreSQL is not installed")
    server = postgresql_server.PostgreSQL()
    yield server
    server.remove()


@pytest.fixture(params=["sqlite", "postgresql"])
def address(request, tmp_path):
    """Where an empty store can be made, in each kind of database."""
    if request.param == "sqlite":
        return str(tmp_path / "students.db")
    return request.getfixturevalue("postgresql").new_database()
