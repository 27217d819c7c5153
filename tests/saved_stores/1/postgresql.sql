-- A store of schema version 1, dumped by pg_dump. Never change it: every later release must open it.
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
    features text
);
CREATE TABLE public.goodfast_schema (
    version integer NOT NULL
);
CREATE TABLE public.goodfast_states (
    student bigint NOT NULL,
    model text NOT NULL,
    revision bigint NOT NULL,
    state bytea NOT NULL,
    progress text
);
CREATE TABLE public.goodfast_students (
    number bigint NOT NULL,
    user_id text NOT NULL,
    revision bigint NOT NULL
);
CREATE SEQUENCE public.goodfast_students_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.goodfast_students_number_seq OWNED BY public.goodfast_students.number;
ALTER TABLE ONLY public.goodfast_students ALTER COLUMN number SET DEFAULT nextval('public.goodfast_students_number_seq'::regclass);
INSERT INTO public.goodfast_answers VALUES (1, 1, 'é 7', '["a;b", "c"]', 0, 1712345678901.234, 2500, '007', 'b1', '{"hints": 2.0, "mode": "quiz"}');
INSERT INTO public.goodfast_answers VALUES (1, 3, 'q2', NULL, 1, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.goodfast_answers VALUES (2, 1, 'q1', NULL, 1, 1000, 500, '007', NULL, NULL);
INSERT INTO public.goodfast_schema VALUES (1);
INSERT INTO public.goodfast_states VALUES (1, 'an earlier model', 3, '\x0102', NULL);
INSERT INTO public.goodfast_students VALUES (1, 'ann', 3);
INSERT INTO public.goodfast_students VALUES (2, 'bob', 1);
SELECT pg_catalog.setval('public.goodfast_students_number_seq', 2, true);
ALTER TABLE ONLY public.goodfast_answers
    ADD CONSTRAINT goodfast_answers_pkey PRIMARY KEY (student, arrival);
ALTER TABLE ONLY public.goodfast_states
    ADD CONSTRAINT goodfast_states_pkey PRIMARY KEY (student);
ALTER TABLE ONLY public.goodfast_students
    ADD CONSTRAINT goodfast_students_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.goodfast_students
    ADD CONSTRAINT goodfast_students_user_id_key UNIQUE (user_id);
CREATE UNIQUE INDEX goodfast_answers_record ON public.goodfast_answers USING btree (student, record_id) WHERE (record_id IS NOT NULL);
