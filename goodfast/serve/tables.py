"""The store's tables. Their layout has a version, and every later release must open this one."""

import sqlalchemy as sql

SCHEMA_VERSION = 1
HASH_PREFIX = "\x01"  # no id can hold a control character

# Every name starts with "goodfast_", so that the store can share a database with an application.
metadata = sql.MetaData()

schema = sql.Table("goodfast_schema", metadata, sql.Column("version", sql.Integer, nullable=False))

students = sql.Table(
    "goodfast_students",
    metadata,
    # A number is never used again. A student who is erased and comes back gets a new one, so nothing that
    # any worker has cached about the erased answers can be found.
    sql.Column("number", sql.BigInteger().with_variant(sql.Integer, "sqlite"), primary_key=True),
    sql.Column("user_id", sql.Text, nullable=False, unique=True),
    # The last `arrival` that was given out for this student.
    sql.Column("revision", sql.BigInteger, nullable=False),
    sqlite_autoincrement=True,
)

# Answers are only ever added, or erased with their student. They are kept under the user's own ids and in
# fixed units, so they mean the same to every model.
answers = sql.Table(
    "goodfast_answers",
    metadata,
    sql.Column("student", sql.BigInteger, primary_key=True),
    # Counts a student's answers from 1, in the order in which they arrived. A repeat leaves a gap.
    sql.Column("arrival", sql.BigInteger, primary_key=True),
    sql.Column("question_id", sql.Text, nullable=False),
    sql.Column("concepts", sql.Text),  # a JSON list
    sql.Column("correct", sql.SmallInteger, nullable=False),
    sql.Column("timestamp_ms", sql.Double),  # since 1970, in UTC
    sql.Column("elapsed_ms", sql.Double),
    # An answer that came with no id may have a hash of its contents here, after `HASH_PREFIX`.
    sql.Column("record_id", sql.Text),
    sql.Column("bundle_id", sql.Text),
    sql.Column("features", sql.Text),  # a JSON object
    sqlite_with_rowid=False,  # keeps each student's answers together on disk
)
sql.Index(
    "goodfast_answers_record",
    answers.c.student,
    answers.c.record_id,
    unique=True,
    sqlite_where=answers.c.record_id.is_not(None),
    postgresql_where=answers.c.record_id.is_not(None),
)

# A cache that spares replaying a long history. Any row may be deleted at any time.
states = sql.Table(
    "goodfast_states",
    metadata,
    sql.Column(
        "student", sql.BigInteger().with_variant(sql.Integer, "sqlite"), primary_key=True, autoincrement=False
    ),
    sql.Column("model", sql.Text, nullable=False),  # the fingerprint of the model that computed it
    sql.Column("revision", sql.BigInteger, nullable=False),  # the last arrival that it includes
    sql.Column("state", sql.LargeBinary, nullable=False),
    sql.Column("progress", sql.Text),  # JSON, for a student whose mastery has been asked for
)
