"""An open store, and its transactions."""

import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import Any

import sqlalchemy as sql

from goodfast.errors import StoreError
from goodfast.serve.store import engines, migrations, tables
from goodfast.serve.store.engines import Dialect

REQUEST_PATIENCE_S = 10.0
COMMAND_PATIENCE_S = 300.0  # no request waits for a command, whose statements are also larger
ROW_WAIT_MS = 25  # a worker waits no longer for a locked row, since other students wait behind it
CHECKPOINT_WAIT_MS = 50  # new answers wait while SQLite's log waits for its readers
_LOCK_NOT_AVAILABLE = "55P03"


class RowLockedError(StoreError):
    """Another transaction holds a row that this one needs. Nothing was changed."""


class Transaction:
    """Statements that take effect together. Made by `Store.reading` and `Store.writing`.

    Most statements serve many students at once. They are passed as one JSON object, so that a statement's
    text never changes and is compiled only once.
    """

    def __init__(self, connection: sql.Connection, dialect: Dialect) -> None:
        self.connection, self.dialect = connection, dialect

    def run(self, statement: str, values: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> list[Any]:
        """Run a statement with these values for its `:names`, or once for each of several such mappings."""
        if not values:
            return []
        result = self.connection.execute(_compiled(statement), values)
        return list(map(tuple, result.all())) if result.returns_rows else []

    def insert(self, table: sql.Table, rows: list[tuple[Any, ...]]) -> int:
        """Add the rows that no unique index keeps out, and return how many that is."""
        # Rows go to the driver as tuples, which takes half the time of a dictionary for each.
        places = ", ".join([self.dialect.placeholder] * len(table.columns))
        columns = ", ".join(table.columns.keys())
        statement = f"INSERT INTO {table.name} ({columns}) VALUES ({places}) ON CONFLICT DO NOTHING"
        return self.connection.exec_driver_sql(statement, rows).rowcount if rows else 0

    def for_each(self, pairs: Mapping[Any, Any], statement: str, **values: Any) -> list[Any]:
        """Run a statement in which `{pairs}` stands for a table of the mapping's keys and values."""
        if not pairs:
            return []
        text = statement.format(pairs=self.dialect.pairs)
        return self.run(text, {"pairs": json.dumps(pairs, ensure_ascii=False), **values})

    def look_up(
        self, pairs: Mapping[Any, Any], columns: str, table: str, condition: str, lock: str = ""
    ) -> list[Any]:
        """The table's rows that meet a condition on `given.key` and `given.value`, for any of the pairs."""
        parts = {"columns": columns, "table": table, "condition": condition, "lock": lock}
        return self.for_each(pairs, self.dialect.look_up.format(pairs="{pairs}", **parts))

    def fact(self, name: str) -> Any:
        """The JSON value that is stored under this name, or None."""
        rows = self.run("SELECT value FROM goodfast_facts WHERE name = :name", {"name": name})
        return json.loads(rows[0][0]) if rows else None

    def set_fact(self, name: str, value: Any) -> None:
        """Store a JSON value under this name. Others who set it wait until this transaction ends."""
        self.run(
            "INSERT INTO goodfast_facts (name, value) VALUES (:name, :value) "
            "ON CONFLICT (name) DO UPDATE SET value = excluded.value",
            {"name": name, "value": json.dumps(value)},
        )


_compiled = lru_cache(sql.text)


def new_stamp() -> int:
    """A random number of 32 bits, by which a reader can tell one writing of a row from another."""
    return secrets.randbits(32) - 2**31


class Store:
    """The students' database, at the version that this release writes. Any failure is a `StoreError`.

    Args:
        address: the path of a SQLite file, or a `postgresql://` URL.
        create: whether to make an empty store if there is none.
        patience_s: how long to wait for a lock, a connection or a statement's result.

    Attributes:
        file: the SQLite file, or None for PostgreSQL.
        name: how messages name the store. It never holds a password.
    """

    def __init__(self, address: str, *, create: bool = True, patience_s: float = COMMAND_PATIENCE_S) -> None:
        self.file, self._patience_ms = engines.sqlite_file(address), round(patience_s * 1000)
        if self.file is not None:
            self._engine, self._dialect = engines.sqlite_engine(self.file, create, patience_s), engines.SQLITE
            self.name = str(self.file)
        else:
            self._engine, self._dialect = engines.postgresql_engine(address, patience_s), engines.POSTGRESQL
            self.name = self._engine.url.set(drivername="postgresql", query={}).render_as_string()
        try:
            self._check_schema(create)
        except BaseException:
            self.close()
            raise

    def reading(self) -> AbstractContextManager[Transaction]:
        """A view of the store at one moment."""
        return self._transaction(self._dialect.begin_reading.format(patience_ms=self._patience_ms))

    def writing(self, row_wait_ms: int | None = None) -> AbstractContextManager[Transaction]:
        """A transaction. Its changes are on disk when the block ends, or are undone if it raises.

        It raises `RowLockedError` after waiting `row_wait_ms` for a row. SQLite has no locks on rows.
        """
        limits = {"patience_ms": self._patience_ms, "lock_wait_ms": row_wait_ms or self._patience_ms}
        return self._transaction(self._dialect.begin_writing.format(**limits))

    def identity(self) -> str:
        """Random text that stays with this store and its backups. It is drawn when it is first asked for."""
        with self.writing() as transaction:
            drawn = tables.IDENTITY_FACT, json.dumps(secrets.token_hex(8))
            transaction.insert(tables.facts, [drawn])
            return transaction.fact(tables.IDENTITY_FACT)

    def ping(self) -> None:
        """Only see that the database answers, and is not one that refuses every change."""
        with self.reading() as transaction:
            transaction.connection.exec_driver_sql(self._dialect.probe).close()

    def clear_write_ahead_log(self) -> bool:
        """Empty SQLite's log, in which erased rows would linger. False if a reader still needs it."""
        if self.file is None:
            return True
        with self._errors_explained(), self._engine.connect() as connection:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {CHECKPOINT_WAIT_MS}")
            try:
                return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {self._patience_ms}")

    def close(self) -> None:
        """Close every connection."""
        self._engine.dispose()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Transaction]:
        with self._errors_explained(), self._engine.begin() as connection:
            connection.exec_driver_sql(begin)
            yield Transaction(connection, self._dialect)

    @contextmanager
    def _errors_explained(self) -> Iterator[None]:
        try:
            yield
        except sql.exc.TimeoutError:
            raise StoreError(f"Cannot use the store {self.name}: every connection is busy.") from None
        except sql.exc.DBAPIError as error:
            # Later lines of the driver's message can quote a student's record.
            reason = str(error.orig).partition("\n")[0].rstrip(".")
            locked = getattr(error.orig, "sqlstate", None) == _LOCK_NOT_AVAILABLE
            kind = RowLockedError if locked else StoreError
            raise kind(f"Cannot use the store {self.name}: {reason}.") from None

    def _check_schema(self, create: bool) -> None:
        with self.reading() as transaction:
            version = migrations.version_of(transaction.connection)
        if version is None and not create:
            raise StoreError(f"{self.name} holds no goodfast store.")
        if version is None or version < tables.SCHEMA_VERSION:
            with self.writing() as transaction:
                transaction.connection.exec_driver_sql(self._dialect.lock_schema)
                migrations.upgrade(transaction.connection)
        elif version > tables.SCHEMA_VERSION:
            raise StoreError(
                f"The store {self.name} has schema version {version}, and this goodfast reads up to "
                f"{tables.SCHEMA_VERSION}. Upgrade goodfast."
            )
