"""Makes the store's tables, or brings those of an earlier release up to date."""

import sqlalchemy as sql

from goodfast.serve.store import tables

# For each version, the statements that turn it into the next. Missing tables are made afterwards.
STEPS = {
    1: [
        "ALTER TABLE goodfast_students ADD COLUMN checksum BIGINT DEFAULT 0 NOT NULL",
        "ALTER TABLE goodfast_answers ADD COLUMN credit DOUBLE PRECISION",
        "ALTER TABLE goodfast_answers ADD COLUMN keeps_order BOOLEAN DEFAULT false NOT NULL",
        "ALTER TABLE goodfast_answers ADD COLUMN stamp INTEGER DEFAULT 0 NOT NULL",
        "DROP INDEX goodfast_answers_record",
        "CREATE UNIQUE INDEX goodfast_answers_identity ON goodfast_answers (student, record_id, question_id) "
        "WHERE record_id IS NOT NULL",
        "DROP TABLE goodfast_states",  # only a cache
    ],
}


def version_of(connection: sql.Connection) -> int | None:
    """The version of the store's tables, or None if the database has none."""
    if not sql.inspect(connection).has_table(tables.schema.name):
        return None
    return connection.scalar(sql.select(tables.schema.c.version))


def upgrade(connection: sql.Connection) -> None:
    """Bring the tables to this release's version. The caller must hold the lock on the schema.

    In both databases a transaction covers changes to tables, so an interrupted upgrade leaves no trace.
    """
    version = version_of(connection)  # another process may have done it while this one waited for the lock
    if version is not None and version >= tables.SCHEMA_VERSION:
        return
    for earlier in range(version or tables.SCHEMA_VERSION, tables.SCHEMA_VERSION):
        for statement in STEPS[earlier]:
            connection.exec_driver_sql(statement)
    tables.metadata.create_all(connection)
    connection.execute(tables.schema.delete())
    connection.execute(tables.schema.insert().values(version=tables.SCHEMA_VERSION))
