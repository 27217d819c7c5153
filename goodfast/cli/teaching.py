"""Commands for teachers and tutors."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from goodfast.cli.app import Given, app, logger, noted, opened
from goodfast.cli.options import (
    LOADING,
    READING,
    TRAINING,
    All,
    Json,
    Logs,
    ModelPath,
    TrainedOn,
    with_options,
)
from goodfast.cli.show import show
from goodfast.errors import ArgumentError

if TYPE_CHECKING:
    from goodfast.data.log import Log
    from goodfast.data.schema import Schema
    from goodfast.teaching.catalogue import Catalogue
    from goodfast.tracer import Tracer

Sources = Annotated[
    list[Path],
    typer.Argument(
        metavar="[MODEL] LOG...",
        help="Files or folders of answers, read as one log. With no model first, the default one is fitted.",
        readable=False,
    ),
]
# A table of questions gives a new model its concepts, or adds to those of a named one.
TEACHING = {"questions": TRAINING["questions"], **LOADING}
At = Annotated[
    str | None,
    typer.Option(help="Let mastery fade until this time, as in 2026-09-01.", show_default=False),
]
TABLE_FILE = "The file to write: .csv, .csv.gz, .tsv or .parquet."
# Without --out or --json, `questions` prints at most this many.
QUESTIONS_PRINTED = 40


@app.command()
@with_options(running=TEACHING, reading=READING)
def recommend(
    model: ModelPath,
    logs: Logs,
    student: Annotated[str, typer.Option(help="The student's id or name in the log.")],
    count: Annotated[int, typer.Option("--count", "-n", help="How many questions.")] = 10,
    goal: Annotated[str, typer.Option(help="learn, review what may be forgotten, or assess.")] = "learn",
    target: Annotated[float, typer.Option(help="The chance of success to aim for.")] = 0.7,
    concept: Annotated[list[str] | None, typer.Option(help="Only this concept. May be repeated.")] = None,
    among: Annotated[list[str] | None, typer.Option(help="Only this question. May be repeated.")] = None,
    course: Annotated[list[str] | None, typer.Option(help="Only this course. May be repeated.")] = None,
    seed: Annotated[str | None, typer.Option(help="Varies the list. By default, the student's id.")] = None,
    exclude_seen: Annotated[bool, typer.Option("--exclude-seen", help="Only questions new to them.")] = False,
    at: At = None,
    as_json: Json = False,
    *,
    running: Given,
    reading: Given,
) -> None:
    """List what a student should practise next, and why."""
    from goodfast.teaching.classroom import note_on_missing_concepts

    topics = running.pop("questions", None)
    tracer, answers = opened(model, logs, running, reading)
    _add_topics(tracer, topics, answers)
    if note := note_on_missing_concepts(tracer.fitted.catalogue, answers):
        logger.warning(note)
    try:
        own = answers.of_student(student)
        student = answers.students[answers.student_code(student)]
    except ArgumentError:
        if goal != "assess":
            raise
        own = None
        logger.warning(f"The log has no student {student!r}, so this test is for a newcomer.")
    if among is None:
        _retire_suspects(tracer, answers)
    live = tracer.student(own)
    filters: Given = {"concept": concept, "among": among, "course": course, "exclude_seen": exclude_seen}
    table = live.recommend(count, goal=goal, target=target, timestamp=at, seed=seed or student, **filters)
    about = {"student": student, "answers": len(live), "target": target}
    show({**about, "questions": table.to_dict("records")}, as_json)
    if table.empty:
        logger.info("No question passes the filters.")


@app.command()
@with_options(running=TEACHING, reading=READING)
def mastery(
    sources: Sources,
    out: Annotated[Path, typer.Option(help=TABLE_FILE)],
    at: At = None,
    *,
    running: Given,
    reading: Given,
) -> None:
    """Write each student's mastery of each concept. A concept that is not attempted gets no row."""
    from goodfast.io.single_values import parse_timestamp
    from goodfast.io.write import check_output, write_table
    from goodfast.teaching.classroom import class_mastery, note_on_missing_concepts

    check_output(out, [*sources, running.get("questions")])
    catalogue, answers, schema = _catalogue_and_log(sources, running, reading)
    table = class_mastery(catalogue, answers, parse_timestamp(at, schema))
    if note := note_on_missing_concepts(catalogue, answers):
        logger.warning(note)
    write_table(table, out)
    logger.info(f"Wrote {len(table):,} rows to {out}. A concept with no row for a student is not attempted.")


@app.command()
@with_options(running=TEACHING, reading=READING)
def questions(
    sources: Sources,
    out: Annotated[Path | None, typer.Option(help=TABLE_FILE, show_default=False)] = None,
    as_json: Json = False,
    *,
    running: Given,
    reading: Given,
) -> None:
    """Find hard questions and suspect answer keys. Each question gets a difficulty and a discrimination."""
    from goodfast.io.write import check_output, write_table
    from goodfast.teaching.questions import question_analysis

    if out is not None:
        check_output(out, [*sources, running.get("questions")])
    catalogue, answers, _ = _catalogue_and_log(sources, running, reading)
    table = question_analysis(answers, catalogue.vocabulary)
    if out is not None:
        write_table(table, out)
        logger.info(f"Wrote {out}.")
    listed = table
    if not as_json:
        listed = table.sort_values(["suspect", "difficulty"], ascending=False, kind="stable")
        listed = listed.head(max(QUESTIONS_PRINTED if out is None else 0, table["suspect"].sum()))
    counts = {"analysed": len(table), "suspect": int(table["suspect"].sum())}
    show({"questions": listed.to_dict("records"), **counts}, as_json)
    if len(listed) < len(table) and out is None:
        logger.info("These are the suspect questions, then the hardest. --out FILE writes them all.")


@app.command()
@with_options(running=TEACHING, reading=READING)
def report(
    sources: Sources,
    out: Annotated[Path, typer.Option(help="The HTML file to write.")],
    student: Annotated[list[str] | None, typer.Option(help="Show this student. May be repeated.")] = None,
    at: At = None,
    title: Annotated[str | None, typer.Option(help="The page's heading.", show_default=False)] = None,
    every: All = False,
    trained_on: TrainedOn = None,
    *,
    running: Given,
    reading: Given,
) -> None:
    """Write an HTML page about a class, for its teacher."""
    from goodfast.io.write import check_output
    from goodfast.report.page import write_report

    check_output(out, [*sources, running.get("questions")])
    tracer, answers = _tracer_and_log(sources, running, reading)
    if not tracer.__sklearn_is_fitted__():
        tracer.fit(answers)  # this says how the log was read
    scoring: Given = {"include_trained": every, "trained_on": trained_on}
    findings = write_report(tracer, answers, out, students=student, timestamp=at, title=title, **scoring)
    if findings.missing_concepts:
        logger.warning(findings.missing_concepts)
    logger.info(f"Wrote {out}.")


def _retire_suspects(tracer: "Tracer", answers: "Log") -> None:
    """Nobody should be sent to practise a question whose key may be wrong. The saved model is not changed."""
    table = tracer.question_analysis(answers)
    known = tracer.fitted.vocabulary.questions.code
    if suspects := [name for name in table["question_id"][table["suspect"]] if name in known]:
        tracer.retire_questions(suspects)
        logger.info(f"Left out {len(suspects):,} suspect question(s), which `goodfast questions` lists.")


def _tracer_and_log(sources: list[Path], running: Given, reading: Given) -> tuple["Tracer", "Log"]:
    """The model that `sources` start with, or else a default one that is not fitted yet; and their log."""
    from goodfast.checkpoint.folder import MANIFEST
    from goodfast.io.read import read_log
    from goodfast.tracer import Tracer

    first, *others = sources
    if not (first.expanduser() / MANIFEST).exists():
        return Tracer(**running), read_log(sources, **reading)
    if not others:
        raise ArgumentError(f"{first} is a model. Name the log of answers after it.")
    table = running.pop("questions", None)
    tracer = Tracer.load(first, **running)
    answers = noted(tracer.read(others, **reading))
    _add_topics(tracer, table, answers)
    return tracer, answers


def _add_topics(tracer: "Tracer", table: Path | None, answers: "Log") -> None:
    """The table may name quizzes that are in the log but came after the model was trained."""
    from goodfast.io.questions import read_questions

    if table is not None:
        tracer.add_questions(read_questions(table, answers.schema, answers.questions))


def _catalogue_and_log(
    sources: list[Path], running: Given, reading: Given
) -> tuple["Catalogue", "Log", "Schema"]:
    """Mastery does not depend on the network, so with no model named only its own tables are fitted."""
    tracer, answers = _tracer_and_log(sources, running, reading)
    if tracer.__sklearn_is_fitted__():
        return tracer.fitted.catalogue, answers, tracer.fitted.schema

    from goodfast.teaching.catalogue import Catalogue
    from goodfast.teaching.fit import fit_mastery
    from goodfast.training.inputs import choose_inputs

    vocabulary, _, schema = choose_inputs(noted(answers), answers.answered, tracer.settings)
    return Catalogue(vocabulary, fit_mastery(answers, vocabulary), frozenset()), answers, schema
