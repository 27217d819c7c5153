"""Connecting to SQLite or PostgreSQL, and all that differs between the two."""

import re
import sqlite3
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sql

from goodfast.errors import StoreError

OLDEST_SQLITE = (3, 35)  # the first with RETURNING
POSTGRESQL_CONNECT_WAIT_S = 5
_EXPECTED = "A store is the path of a SQLite file, or a URL like postgresql://user@host:5432/database."
# A URL, one that has lost a slash, or libpq's other form of address. None is meant as a file's name.
_NAMES_A_SERVER = re.compile(
    r"://|^postgres(ql)?:|(^|\s)(host|hostaddr|port|dbname|user|password|service)\s*="
)


class Dialect(NamedTuple):
    """The SQL that the two databases spell differently."""

    begin_reading: str  # every statement of the transaction then sees the same moment
    begin_writing: str  # the transaction is then on disk when its commit returns
    probe: str  # changes nothing, and fails if answers could not be stored
    lock_schema: str  # keeps two processes from changing the tables at once
    placeholder: str  # for a value that is given by its position
    pairs: str  # a table (key, value) of the JSON object in the parameter :pairs, in its order
    look_up: str  # for each of those pairs, called `given`, finds rows through an index
    for_change: str  # ends a SELECT whose rows nobody else may change before the commit
    unless_locked: str  # ends a SELECT whose rows must outlast the commit, and skips those that may not


SQLITE = Dialect(
    begin_reading="BEGIN",
    begin_writing="BEGIN IMMEDIATE",
    probe="SELECT version FROM goodfast_schema",
    lock_schema="SELECT 1",
    placeholder="?",
    pairs="json_each(:pairs)",
    look_up="SELECT {columns} FROM {pairs} AS given CROSS JOIN {table} WHERE {condition}",
    for_change="",
    unless_locked="",
)
# Each setting ends with its transaction, since a pooler may give the next one another connection.
_LIMITS = "SET LOCAL statement_timeout = {patience_ms}; SET LOCAL jit = off"
POSTGRESQL = Dialect(
    begin_reading=f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; {_LIMITS}",
    begin_writing=(
        "SET LOCAL synchronous_commit = on; SET LOCAL lock_timeout = {lock_wait_ms}; "
        f"SET LOCAL idle_in_transaction_session_timeout = {{patience_ms}}; {_LIMITS}"
    ),
    probe="DELETE FROM goodfast_answers WHERE false",
    lock_schema="SELECT pg_advisory_xact_lock(hashtext('goodfast_schema'))",
    placeholder="%s",
    pairs="json_each_text(CAST(:pairs AS json))",
    # Given a plain join, the planner expects 100 pairs and may scan the whole table. OFFSET forbids that.
    look_up=(
        "SELECT found.* FROM {pairs} AS given CROSS JOIN LATERAL "
        "(SELECT {columns} FROM {table} WHERE {condition} OFFSET 0 {lock}) AS found"
    ),
    for_change="FOR NO KEY UPDATE",
    unless_locked="FOR KEY SHARE SKIP LOCKED",
)


def sqlite_file(address: str) -> Path | None:
    """The file that a store's address names, or None if the address is that of a database server."""
    address = address.removeprefix("sqlite:///")
    return None if _NAMES_A_SERVER.search(address) else Path(address).expanduser()


def sqlite_engine(file: Path, create: bool, patience_s: float) -> sql.Engine:
    """Connections to this file, which wait `patience_s` for another writer."""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise StoreError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and the store needs 3.35 or later. "
            "Use a newer Python, or PostgreSQL."
        )
    if not file.exists():
        if not create:
            raise StoreError(f"There is no store at {file}.")
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch(mode=0o600)  # these are students' records, so only their owner may read them
        except OSError as error:
            raise StoreError(f"Cannot create the store {file}: {error.strerror}.") from error
    engine = sql.create_engine(
        sql.URL.create("sqlite", database=str(file.resolve())),
        connect_args={"timeout": patience_s},
        pool_timeout=patience_s,
        hide_parameters=True,
    )

    @sql.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        connection.execute("PRAGMA journal_mode = WAL")  # readers and the writer do not wait for each other
        connection.execute("PRAGMA synchronous = FULL")  # a commit survives a power cut
        connection.execute("PRAGMA fullfsync = ON")  # which on macOS takes this as well
        connection.execute("PRAGMA secure_delete = ON")  # erased rows are overwritten with zeros
        # Now and then a commit copies the log to the main file, while answers wait. This keeps that short.
        connection.execute("PRAGMA wal_autocheckpoint = 200")

    return engine


def postgresql_engine(address: str, patience_s: float) -> sql.Engine:
    """Connections to this URL, which give up on a server that is silent for a little over `patience_s`."""
    try:
        url = sql.make_url(address)
    except (sql.exc.ArgumentError, ValueError):
        raise StoreError(_EXPECTED) from None
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise StoreError(_EXPECTED)
    try:
        from goodfast.serve.store.impatient import ImpatientConnection
    except ImportError as error:
        raise StoreError(
            "PostgreSQL needs goodfast's extra `postgresql`. In a clone, run: pip install '.[postgresql]'"
        ) from error
    query = {"connect_timeout": str(POSTGRESQL_CONNECT_WAIT_S), **url.query}
    engine = sql.create_engine(
        url.set(drivername="postgresql+psycopg", query=query),
        isolation_level="READ COMMITTED",
        pool_pre_ping=True,  # replaces the connections that a restart of the database has closed
        pool_timeout=patience_s,
        hide_parameters=True,
    )

    @sql.event.listens_for(engine, "do_connect")
    def connect(_dialect: Any, _record: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
        # Behind PgBouncer, a prepared statement would be looked for on another connection.
        connection = ImpatientConnection.connect(*arguments, **options, prepare_threshold=None)
        connection.patience_s = patience_s + 1  # a server that is alive says first that time has run out
        return connection

    return engine
