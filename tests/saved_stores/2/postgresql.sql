-- A store of schema version 2, dumped by pg_dump. Never change it: every later release must open it.
CREATE TABLE public.goodfast_answers (
    student bigint NOT NULL,
    arrival bigint NOT NULL,
    question_id text NOT NULL,
    concepts text,
    correct smallint NOT NULL,
    timestamp_ms double precision,
    elapsed_ms double precision,
    record_id text,
    bundle_id text,
    features text,
    credit double precision,
    keeps_order boolean DEFAULT false NOT NULL,
    stamp integer DEFAULT 0 NOT NULL
);
CREATE TABLE public.goodfast_facts (
    name text NOT NULL,
    value text NOT NULL
);
CREATE TABLE public.goodfast_groups (
    group_id text NOT NULL
);
CREATE TABLE public.goodfast_members (
    group_id text NOT NULL,
    user_id text NOT NULL
);
CREATE TABLE public.goodfast_questions (
    question_id text NOT NULL,
    concepts text,
    course text,
    retired boolean NOT NULL,
    stated boolean NOT NULL
);
CREATE TABLE public.goodfast_schema (
    version integer NOT NULL
);
CREATE TABLE public.goodfast_states (
    student bigint NOT NULL,
    model text NOT NULL,
    revision bigint NOT NULL,
    state bytea NOT NULL,
    profile text,
    checksum bigint DEFAULT '0'::bigint NOT NULL
);
CREATE TABLE public.goodfast_students (
    number bigint NOT NULL,
    user_id text NOT NULL,
    revision bigint NOT NULL,
    checksum bigint DEFAULT '0'::bigint NOT NULL
);
CREATE SEQUENCE public.goodfast_students_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.goodfast_students_number_seq OWNED BY public.goodfast_students.number;
ALTER TABLE ONLY public.goodfast_students ALTER COLUMN number SET DEFAULT nextval('public.goodfast_students_number_seq'::regclass);
INSERT INTO public.goodfast_answers VALUES (1, 1, 'é 7', '["a;b", "c"]', 0, 1712345678901.234, 2500, '007', 'b1', '{"hints": 2.0, "mode": "quiz"}', NULL, false, -825869091);
INSERT INTO public.goodfast_answers VALUES (1, 3, 'q2', NULL, 1, NULL, NULL, NULL, NULL, NULL, NULL, false, -825869091);
INSERT INTO public.goodfast_answers VALUES (2, 1, 'q1', NULL, 1, 1000, 500, '007', NULL, NULL, NULL, false, -825869091);
INSERT INTO public.goodfast_answers VALUES (3, 1, 'q1', NULL, 0, NULL, NULL, '1', NULL, NULL, 0.25, false, -825869091);
INSERT INTO public.goodfast_answers VALUES (3, 2, 'q1', NULL, -1, NULL, NULL, '2', NULL, NULL, NULL, true, -825869091);
INSERT INTO public.goodfast_answers VALUES (3, 3, 'q3', '["c"]', 1, 1712345679123, 900, 'e9aad7520f46a74f724a8697', NULL, '{"hints": 1.0}', NULL, false, -825869091);
INSERT INTO public.goodfast_facts VALUES ('questions', '1326589999');
INSERT INTO public.goodfast_facts VALUES ('scores', '{"time": 1712345678.0, "spans": {"latest_day": {"answers": 40, "auc": 0.75, "log_loss": 0.55, "calibration_error": 0.04}}}');
INSERT INTO public.goodfast_groups VALUES ('7b');
INSERT INTO public.goodfast_members VALUES ('7b', 'ann');
INSERT INTO public.goodfast_members VALUES ('7b', 'zed');
INSERT INTO public.goodfast_questions VALUES ('q2', NULL, NULL, false, false);
INSERT INTO public.goodfast_questions VALUES ('q1', '["a", "b"]', 'maths', true, true);
INSERT INTO public.goodfast_schema VALUES (2);
INSERT INTO public.goodfast_states VALUES (1, 'an earlier model', 3, '\x0102', NULL, 0);
INSERT INTO public.goodfast_students VALUES (2, 'bob', 1, -825869091);
INSERT INTO public.goodfast_students VALUES (3, 'dee', 3, -2477607273);
INSERT INTO public.goodfast_students VALUES (1, 'ann', 3, -1651738182);
SELECT pg_catalog.setval('public.goodfast_students_number_seq', 3, true);
ALTER TABLE ONLY public.goodfast_answers
    ADD CONSTRAINT goodfast_answers_pkey PRIMARY KEY (student, arrival);
ALTER TABLE ONLY public.goodfast_facts
    ADD CONSTRAINT goodfast_facts_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.goodfast_groups
    ADD CONSTRAINT goodfast_groups_pkey PRIMARY KEY (group_id);
ALTER TABLE ONLY public.goodfast_members
    ADD CONSTRAINT goodfast_members_pkey PRIMARY KEY (group_id, user_id);
ALTER TABLE ONLY public.goodfast_questions
    ADD CONSTRAINT goodfast_questions_pkey PRIMARY KEY (question_id);
ALTER TABLE ONLY public.goodfast_states
    ADD CONSTRAINT goodfast_states_pkey PRIMARY KEY (student);
ALTER TABLE ONLY public.goodfast_students
    ADD CONSTRAINT goodfast_students_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.goodfast_students
    ADD CONSTRAINT goodfast_students_user_id_key UNIQUE (user_id);
CREATE UNIQUE INDEX goodfast_answers_identity ON public.goodfast_answers USING btree (student, record_id, question_id) WHERE (record_id IS NOT NULL);
CREATE INDEX ix_goodfast_members_user_id ON public.goodfast_members USING btree (user_id);
