"""The store's tables. Their layout has a version, and every later release must open this one."""

import sqlalchemy as sql

SCHEMA_VERSION = 2
HASH_PREFIX = "\x01"  # no id can hold a control character

# Every name starts with "goodfast_", so that the store can share a database with an application.
metadata = sql.MetaData()

schema = sql.Table("goodfast_schema", metadata, sql.Column("version", sql.Integer, nullable=False))

students = sql.Table(
    "goodfast_students",
    metadata,
    # A number is never used again. A student who is erased and comes back gets a new one.
    sql.Column("number", sql.BigInteger().with_variant(sql.Integer, "sqlite"), primary_key=True),
    sql.Column("user_id", sql.Text, nullable=False, unique=True),
    # The last `arrival` that was given out for this student.
    sql.Column("revision", sql.BigInteger, nullable=False),
    # The sum of their answers' stamps. What was computed from some of the answers is still right if its own
    # sum and the stamps of the later answers add up to this. A correction or a restored backup upsets that.
    sql.Column("checksum", sql.BigInteger, nullable=False, server_default="0"),
    sqlite_autoincrement=True,
)

# Answers are kept under the user's own ids and in fixed units, so they mean the same to every model.
answers = sql.Table(
    "goodfast_answers",
    metadata,
    sql.Column("student", sql.BigInteger, primary_key=True),
    # Counts a student's answers from 1, in the order in which they arrived. A repeat leaves a gap.
    sql.Column("arrival", sql.BigInteger, primary_key=True),
    sql.Column("question_id", sql.Text, nullable=False),
    sql.Column("concepts", sql.Text),  # a JSON list
    # 0 or 1. A voided answer has -1, and stays so that its record id cannot count again.
    sql.Column("correct", sql.SmallInteger, nullable=False),
    sql.Column("timestamp_ms", sql.Double),  # since 1970, in UTC
    sql.Column("elapsed_ms", sql.Double),
    # An answer that came with no id may have a hash of its contents here, after `HASH_PREFIX`.
    sql.Column("record_id", sql.Text),
    sql.Column("bundle_id", sql.Text),
    sql.Column("features", sql.Text),  # a JSON object
    sql.Column("credit", sql.Double),
    sql.Column("keeps_order", sql.Boolean, nullable=False, server_default=sql.false()),  # see `Event`
    # A random number, drawn again whenever the row is written.
    sql.Column("stamp", sql.Integer, nullable=False, server_default="0"),
    sqlite_with_rowid=False,  # keeps each student's answers together on disk
)
sql.Index(
    "goodfast_answers_identity",
    answers.c.student,
    answers.c.record_id,
    answers.c.question_id,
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
    sql.Column("profile", sql.Text),  # JSON, for a student whose mastery has been asked for
    sql.Column("checksum", sql.BigInteger, nullable=False, server_default="0"),  # of the answers it includes
)

questions = sql.Table(
    "goodfast_questions",
    metadata,
    sql.Column("question_id", sql.Text, primary_key=True),
    sql.Column("concepts", sql.Text),  # a JSON list
    sql.Column("course", sql.Text),
    sql.Column("retired", sql.Boolean, nullable=False),
    # Whether a request wrote the row. If not, it was copied from a model, and a later model may change it.
    sql.Column("stated", sql.Boolean, nullable=False),
)

groups = sql.Table("goodfast_groups", metadata, sql.Column("group_id", sql.Text, primary_key=True))

members = sql.Table(
    "goodfast_members",
    metadata,
    sql.Column("group_id", sql.Text, primary_key=True),
    sql.Column("user_id", sql.Text, primary_key=True, index=True),  # they need not have answered yet
)

# Single values, by name.
QUESTIONS_FACT = "questions"  # a stamp that is drawn again whenever a question changes
IDENTITY_FACT = "identity"  # random text, by which a model tells this store from another
SCORES_FACT = "scores"  # what `goodfast retrain` found when it last scored a model
facts = sql.Table(
    "goodfast_facts",
    metadata,
    sql.Column("name", sql.Text, primary_key=True),
    sql.Column("value", sql.Text, nullable=False),  # JSON
)
