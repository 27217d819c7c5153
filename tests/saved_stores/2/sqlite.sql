-- A store of schema version 2, dumped by SQLite. Never change it: every later release must open it.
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
	credit DOUBLE,
	keeps_order BOOLEAN DEFAULT 0 NOT NULL,
	stamp INTEGER DEFAULT '0' NOT NULL,
	PRIMARY KEY (student, arrival)
)
 WITHOUT ROWID

;
INSERT INTO "goodfast_answers" VALUES(1,1,'é 7','["a;b", "c"]',0,1.71234567890123388672e+12,2500.0,'007','b1','{"hints": 2.0, "mode": "quiz"}',NULL,0,-1132468255);
INSERT INTO "goodfast_answers" VALUES(1,3,'q2',NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,0,-1132468255);
INSERT INTO "goodfast_answers" VALUES(2,1,'q1',NULL,1,1000.0,500.0,'007',NULL,NULL,NULL,0,-1132468255);
INSERT INTO "goodfast_answers" VALUES(3,1,'q1',NULL,0,NULL,NULL,'1',NULL,NULL,0.25,0,-1132468255);
INSERT INTO "goodfast_answers" VALUES(3,2,'q1',NULL,-1,NULL,NULL,'2',NULL,NULL,NULL,1,-1132468255);
INSERT INTO "goodfast_answers" VALUES(3,3,'q3','["c"]',1,1712345679123.0,900.0,'e9aad7520f46a74f724a8697',NULL,'{"hints": 1.0}',NULL,0,-1132468255);
CREATE TABLE goodfast_facts (
	name TEXT NOT NULL,
	value TEXT NOT NULL,
	PRIMARY KEY (name)
);
INSERT INTO "goodfast_facts" VALUES('questions','942270167');
INSERT INTO "goodfast_facts" VALUES('scores','{"time": 1712345678.0, "spans": {"latest_day": {"answers": 40, "auc": 0.75, "log_loss": 0.55, "calibration_error": 0.04}}}');
CREATE TABLE goodfast_groups (
	group_id TEXT NOT NULL,
	PRIMARY KEY (group_id)
);
INSERT INTO "goodfast_groups" VALUES('7b');
CREATE TABLE goodfast_members (
	group_id TEXT NOT NULL,
	user_id TEXT NOT NULL,
	PRIMARY KEY (group_id, user_id)
);
INSERT INTO "goodfast_members" VALUES('7b','ann');
INSERT INTO "goodfast_members" VALUES('7b','zed');
CREATE TABLE goodfast_questions (
	question_id TEXT NOT NULL,
	concepts TEXT,
	course TEXT,
	retired BOOLEAN NOT NULL,
	stated BOOLEAN NOT NULL,
	PRIMARY KEY (question_id)
);
INSERT INTO "goodfast_questions" VALUES('q2',NULL,NULL,0,0);
INSERT INTO "goodfast_questions" VALUES('q1','["a", "b"]','maths',1,1);
CREATE TABLE goodfast_schema (
	version INTEGER NOT NULL
);
INSERT INTO "goodfast_schema" VALUES(2);
CREATE TABLE goodfast_states (
	student INTEGER NOT NULL,
	model TEXT NOT NULL,
	revision BIGINT NOT NULL,
	state BLOB NOT NULL,
	profile TEXT,
	checksum BIGINT DEFAULT '0' NOT NULL,
	PRIMARY KEY (student)
);
INSERT INTO "goodfast_states" VALUES(1,'an earlier model',3,X'0102',NULL,0);
CREATE TABLE goodfast_students (
	number INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	user_id TEXT NOT NULL,
	revision BIGINT NOT NULL,
	checksum BIGINT DEFAULT '0' NOT NULL,
	UNIQUE (user_id)
);
INSERT INTO "goodfast_students" VALUES(1,'ann',3,-2264936510);
INSERT INTO "goodfast_students" VALUES(2,'bob',1,-1132468255);
INSERT INTO "goodfast_students" VALUES(3,'dee',3,-3397404765);
CREATE UNIQUE INDEX goodfast_answers_identity ON goodfast_answers (student, record_id, question_id) WHERE record_id IS NOT NULL;
CREATE INDEX ix_goodfast_members_user_id ON goodfast_members (user_id);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('goodfast_students',3);
