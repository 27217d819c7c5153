"""Connecting to SQLite or PostgreSQL, and all that differs between the two."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sql

from goodfast.errors import StoreError
from goodfast.serve import tables

SQLITE_LOCK_WAIT_S = 30
POSTGRESQL_CONNECT_WAIT_S = 5


class Dialect(NamedTuple):
    """The SQL that the two databases spell differently."""

    begin_reading: str  # every statement of the transaction then sees the same moment
    begin_writing: str  # the transaction is then on disk when its commit returns
    lock_schema: str  # keeps two processes from creating the tables at once
    pairs: str  # a table (key, value) of the JSON object in the parameter :pairs, in its order
    lock_rows: str  # ends a SELECT whose rows must not be deleted before the commit


SQLITE = Dialect("BEGIN", "BEGIN IMMEDIATE", "SELECT 1", "json_each(:pairs)", "")
POSTGRESQL = Dialect(
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
    "SET LOCAL synchronous_commit = on",
    "SELECT pg_advisory_xact_lock(hashtext('goodfast_schema'))",
    "json_each_text(CAST(:pairs AS json))",
    "FOR KEY SHARE",
)


def sqlite_file(address: str) -> Path | None:
    """The file that a store's address names, or None if the address is that of a database server."""
    address = address.removeprefix("sqlite:///")
    return None if "://" in address else Path(address).expanduser()


class Database:
    """An open database that holds the store's tables, at the version that this release writes.

    Args:
        address: the path of a SQLite file, or a `postgresql://` URL.
        create: whether to make the file and the tables if they are missing.

    Attributes:
        file: the SQLite file, or None for PostgreSQL.
        name: how messages name the store. It never holds a password.
    """

    def __init__(self, address: str, create: bool) -> None:
        self.file = sqlite_file(address)
        if self.file is not None:
            self.engine, self.dialect, self.name = _sqlite_engine(self.file, create), SQLITE, str(self.file)
        else:
            self.engine, self.dialect = _postgresql_engine(address), POSTGRESQL
            self.name = self.engine.url.set(drivername="postgresql", query={}).render_as_string()
        try:
            self._check_schema(create)
        except StoreError:
            self.close()
            raise

    @contextmanager
    def transaction(self, *, writing: bool) -> Iterator[sql.Connection]:
        """Yield a connection whose statements take effect together when the block ends, or not at all."""
        with self._errors_explained(), self.engine.begin() as connection:
            connection.exec_driver_sql(self.dialect.begin_writing if writing else self.dialect.begin_reading)
            yield connection

    def clear_write_ahead_log(self) -> None:
        """Empty SQLite's log, in which erased rows would otherwise linger until they are overwritten."""
        if self.dialect is SQLITE:
            with self._errors_explained(), self.engine.connect() as connection:
                # New answers wait while this waits for readers, so it does not sit out a long export.
                connection.exec_driver_sql("PRAGMA busy_timeout = 500")
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {SQLITE_LOCK_WAIT_S * 1000}")

    def close(self) -> None:
        """Close every connection."""
        self.engine.dispose()

    @contextmanager
    def _errors_explained(self) -> Iterator[None]:
        try:
            yield
        except sql.exc.DBAPIError as error:
            # Later lines of the driver's message can quote a student's record.
            reason = str(error.orig).partition("\n")[0].rstrip(".")
            raise StoreError(f"Cannot use the store {self.name}: {reason}.") from None

    def _check_schema(self, create: bool) -> None:
        with self.transaction(writing=False) as connection:
            exists = sql.inspect(connection).has_table(tables.schema.name)
        if not exists and not create:
            raise StoreError(f"{self.name} holds no goodfast store.")
        with self.transaction(writing=not exists) as connection:
            if not exists:
                connection.exec_driver_sql(self.dialect.lock_schema)
                tables.metadata.create_all(connection)
            version = connection.scalar(sql.select(tables.schema.c.version))
            if version is None:
                connection.execute(tables.schema.insert().values(version=tables.SCHEMA_VERSION))
            elif version > tables.SCHEMA_VERSION:
                raise StoreError(
                    f"The store {self.name} has schema version {version}, and this goodfast reads up to "
                    f"{tables.SCHEMA_VERSION}. Upgrade goodfast."
                )


def _sqlite_engine(file: Path, create: bool) -> sql.Engine:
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
        connect_args={"timeout": SQLITE_LOCK_WAIT_S},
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


def _postgresql_engine(address: str) -> sql.Engine:
    expected = "A store is the path of a SQLite file, or a URL like postgresql://user@host:5432/database."
    try:
        url = sql.make_url(address)
    except (sql.exc.ArgumentError, ValueError):
        raise StoreError(expected) from None
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise StoreError(expected)
    query = {"connect_timeout": str(POSTGRESQL_CONNECT_WAIT_S), **url.query}
    try:
        return sql.create_engine(
            url.set(drivername="postgresql+psycopg", query=query),
            isolation_level="READ COMMITTED",
            paramstyle="format",  # positional, as SQLite's is
            pool_pre_ping=True,  # replaces the connections that a restart of the database has closed
            hide_parameters=True,
        )
    except ImportError as error:
        raise StoreError(
            "PostgreSQL needs goodfast's extra `postgresql`. In a clone, run: pip install '.[postgresql]'"
        ) from error
