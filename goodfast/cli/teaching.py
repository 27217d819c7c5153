"""Commands for teachers and tutors."""

from pathlib import Path
from typing import Annotated

import typer

from goodfast.cli.app import Given, app, logger, opened
from goodfast.cli.options import LOADING, READING, All, Json, LogPath, ModelPath, TrainedOn, with_options
from goodfast.cli.show import show

At = Annotated[
    str | None,
    typer.Option(help="Let mastery fade until this time, as in 2026-09-01.", show_default=False),
]
TABLE_FILE = "The file to write: .csv, .csv.gz, .tsv or .parquet."
# Without --out or --json, `questions` prints at most this many.
QUESTIONS_PRINTED = 40


@app.command()
@with_options(running=LOADING, reading=READING)
def recommend(
    model: ModelPath,
    log: LogPath,
    student: Annotated[str, typer.Option(help="The student's id in the log.")],
    count: Annotated[int, typer.Option("--count", "-n", help="How many questions.")] = 10,
    goal: Annotated[str, typer.Option(help="learn, or review what is fading.")] = "learn",
    target: Annotated[float, typer.Option(help="The chance of success to aim for.")] = 0.7,
    concept: Annotated[list[str] | None, typer.Option(help="Only this concept. May be repeated.")] = None,
    among: Annotated[list[str] | None, typer.Option(help="Only this question. May be repeated.")] = None,
    exclude_seen: Annotated[bool, typer.Option("--exclude-seen", help="Only questions new to them.")] = False,
    at: At = None,
    as_json: Json = False,
    *,
    running: Given,
    reading: Given,
) -> None:
    """List what a student should practise next, and why."""
    tracer, answers = opened(model, log, running, reading)
    live = tracer.student(answers.of_student(student))
    table = live.recommend(
        count, goal=goal, target=target, concept=concept, among=among, exclude_seen=exclude_seen, timestamp=at
    )
    about = {"student": student, "answers": len(live), "target": target}
    show({**about, "questions": table.to_dict("records")}, as_json)
    if table.empty:
        logger.info("No question passes the filters.")


@app.command()
@with_options(running=LOADING, reading=READING)
def mastery(
    model: ModelPath,
    log: LogPath,
    out: Annotated[Path, typer.Option(help=TABLE_FILE)],
    at: At = None,
    *,
    running: Given,
    reading: Given,
) -> None:
    """Write each student's mastery of each concept. A concept that is not attempted gets no row."""
    from goodfast.io.write import check_output, write_table

    check_output(out, [model, log])
    tracer, answers = opened(model, log, running, reading)
    table = tracer.class_mastery(answers, timestamp=at)
    write_table(table, out)
    logger.info(f"Wrote {len(table):,} rows to {out}. A concept with no row for a student is not attempted.")


@app.command()
@with_options(running=LOADING, reading=READING)
def questions(
    model: ModelPath,
    log: LogPath,
    out: Annotated[Path | None, typer.Option(help=TABLE_FILE, show_default=False)] = None,
    as_json: Json = False,
    *,
    running: Given,
    reading: Given,
) -> None:
    """Find hard questions and suspect answer keys. Each question gets a difficulty and a discrimination."""
    from goodfast.io.write import check_output, write_table

    if out is not None:
        check_output(out, [model, log])
    tracer, answers = opened(model, log, running, reading)
    table = tracer.question_analysis(answers)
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
@with_options(running=LOADING, reading=READING)
def report(
    model: ModelPath,
    log: LogPath,
    out: Annotated[Path, typer.Option(help="The HTML file to write.")],
    student: Annotated[list[str] | None, typer.Option(help="Show this student. May be repeated.")] = None,
    at: At = None,
    every: All = False,
    trained_on: TrainedOn = None,
    *,
    running: Given,
    reading: Given,
) -> None:
    """Write an HTML page about a class, for its teacher."""
    from goodfast.io.write import check_output
    from goodfast.report.page import write_report

    check_output(out, [model, log])
    tracer, answers = opened(model, log, running, reading)
    write_report(
        tracer, answers, out, students=student, include_trained=every, trained_on=trained_on, timestamp=at
    )
    logger.info(f"Wrote {out}.")
