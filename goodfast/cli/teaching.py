"""Commands for teachers and tutors."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from goodfast.cli.app import Given, app, logger, opened
from goodfast.cli.options import (
    LOADING,
    READING,
    All,
    Json,
    LogPath,
    ModelPath,
    TrainedOn,
    with_options,
)
from goodfast.cli.show import show

if TYPE_CHECKING:
    pass


@app.command()
@with_options(running=LOADING, reading=READING)
def recommend(
    model: ModelPath,
    log: LogPath,
    student: Annotated[str, typer.Option(help="The student's id in the log.")],
    count: Annotated[int, typer.Option("--count", "-n", help="How many questions.")] = 10,
    target: Annotated[float, typer.Option(help="The chance of success to aim for.")] = 0.7,
    concept: Annotated[list[str] | None, typer.Option(help="Only this concept. May be repeated.")] = None,
    exclude_seen: Annotated[bool, typer.Option("--exclude-seen", help="Only questions new to them.")] = False,
    as_json: Json = False,
    *,
    running: Given,
    reading: Given,
) -> None:
    """List the questions that a student should practise next."""
    tracer, answers = opened(model, log, running, reading)
    live = tracer.student(answers.of_student(student))
    table = live.recommend(count, target=target, concept=concept, exclude_seen=exclude_seen)
    show(
        {"student": student, "answers": len(live), "target": target, "questions": table.to_dict("records")},
        as_json,
    )
    if table.empty:
        logger.info("No question passes the filters.")


@app.command()
@with_options(running=LOADING, reading=READING)
def report(
    model: ModelPath,
    log: LogPath,
    out: Annotated[Path, typer.Option(help="The HTML file to write.")],
    student: Annotated[list[str] | None, typer.Option(help="Show this student. May be repeated.")] = None,
    every: All = False,
    trained_on: TrainedOn = None,
    *,
    running: Given,
    reading: Given,
) -> None:
    """Write one self-contained HTML page that a teacher can read."""
    from goodfast.io.write import check_output
    from goodfast.report.page import write_report

    check_output(out, [model, log])
    tracer, answers = opened(model, log, running, reading)
    write_report(
        tracer,
        answers,
        out,
        students=student,
        include_trained=every,
        trained_on=trained_on,
        inputs=[model, log],
    )
    logger.info(f"Wrote {out}.")
