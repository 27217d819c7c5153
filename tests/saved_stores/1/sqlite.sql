-- A store of schema version 1, dumped by SQLite. Never change it: every later release must open it.
CREATE TABLE goodfast_answers (
	student BIGINT NOT NULL,
	arrival BIGINT NOT NULL,
	question_id TEXT NOT NULL,
	concepts TEXT,
	correct SMALLINT NOT NULL,
	timestamp_ms DOUBLE,
	elapsed_ms DOUBLE,
	record_id TEXT,
	bundle_id TEXT,
	features TEXT,
	PRIMARY KEY (student, arrival)
)
 WITHOUT ROWID

;
INSERT INTO "goodfast_answers" VALUES(1,1,'é 7','["a;b", "c"]',0,1.71234567890123388672e+12,2500.0,'007','b1','{"hints": 2.0, "mode": "quiz"}');
INSERT INTO "goodfast_answers" VALUES(1,3,'q2',NULL,1,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "goodfast_answers" VALUES(2,1,'q1',NULL,1,1000.0,500.0,'007',NULL,NULL);
CREATE TABLE goodfast_schema (
	version INTEGER NOT NULL
);
INSERT INTO "goodfast_schema" VALUES(1);
CREATE TABLE goodfast_states (
	student INTEGER NOT NULL,
	model TEXT NOT NULL,
	revision BIGINT NOT NULL,
	state BLOB NOT NULL,
	progress TEXT,
	PRIMARY KEY (student)
);
INSERT INTO "goodfast_states" VALUES(1,'an earlier model',3,X'0102',NULL);
CREATE TABLE goodfast_students (
	number INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	user_id TEXT NOT NULL,
	revision BIGINT NOT NULL,
	UNIQUE (user_id)
);
INSERT INTO "goodfast_students" VALUES(1,'ann',3);
INSERT INTO "goodfast_students" VALUES(2,'bob',1);
CREATE UNIQUE INDEX goodfast_answers_record ON goodfast_answers (student, record_id) WHERE record_id IS NOT NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('goodfast_students',2);
