"""The commands."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import goodfast
from goodfast.cli.options import (
    LOADING,
    READING,
    TRAINING,
    All,
    Fold,
    Folds,
    Jobs,
    Json,
    LogPath,
    ModelPath,
    with_options,
)
from goodfast.cli.show import show, show_records, show_rows

if TYPE_CHECKING:
    from goodfast.data.log import Log
    from goodfast.tracer import KnowledgeTracer

Given = dict[str, Any]
logger = logging.getLogger("goodfast")
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _version(asked: bool) -> None:
    if asked:
        print(f"goodfast {goodfast.__version__}")
        raise typer.Exit


@app.callback()
def goodfast_command(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """Knowledge tracing: from a student's earlier answers, predict the next."""


def _noted(log: "Log") -> "Log":
    from goodfast.data.summary import log_reading_notes

    return log_reading_notes(log)


def _opened(model: Path, log: Path, running: Given, reading: Given) -> tuple["KnowledgeTracer", "Log"]:
    tracer = goodfast.KnowledgeTracer.load(model, **running)
    return tracer, _noted(tracer.read(log, **reading))


@app.command()
def demo(device: str = "auto", as_json: Json = False) -> None:
    """Simulate a school, train and evaluate. Needs no data."""
    from goodfast.demo import run_demo

    results = run_demo(device)
    if as_json:
        show({"results": results}, as_json)
    else:
        show_records(results)
        print("\nNext, on your own log:  goodfast train answers.csv --out model")


@app.command()
@with_options(reading=READING)
def inspect(log: LogPath, as_json: Json = False, *, reading: Given) -> None:
    """Say what a log holds, and which rows were merged or skipped."""
    from goodfast.data.summary import reading_notes, summarise

    answers = goodfast.read_log(log, **reading)
    notes = reading_notes(answers)
    show(summarise(answers) | {"notes": notes}, as_json)
    if notes and not as_json:
        print("", *notes, sep="\n")


@app.command()
@with_options(training=TRAINING, reading=READING)
def train(
    log: LogPath,
    out: Annotated[Path, typer.Option(help="The folder for the model, saved after every epoch.")],
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the interrupted run in --out.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a model in --out.")] = False,
    as_json: Json = False,
    *,
    training: Given,
    reading: Given,
) -> None:
    """Train a model. A tenth of the students are held out to stop on."""
    from goodfast.training.distributed import torchrun_group
    from goodfast.training.evaluate import describe_training

    tracer = goodfast.KnowledgeTracer(**training)
    with torchrun_group(tracer.device) as first:
        tracer.fit(log, out=out, resume=resume, overwrite=overwrite, **reading)
    if first:
        show({"model": str(out), **describe_training(tracer.fitted)}, as_json)


@app.command()
@with_options(running=LOADING, reading=READING)
def evaluate(
    model: ModelPath,
    log: LogPath,
    every: All = False,
    as_json: Json = False,
    *,
    running: Given,
    reading: Given,
) -> None:
    """Score a model on the answers that it was not trained on."""
    tracer, answers = _opened(model, log, running, reading)
    result = tracer.evaluate(answers, all=every)
    if result["left_out"]:
        logger.info(
            f"Left out {result['left_out']:,} answers that the model was trained on; --all scores them too."
        )
    show(result, as_json)


@app.command()
@with_options(running=LOADING, reading=READING)
def predict(
    model: ModelPath,
    log: LogPath,
    out: Annotated[Path, typer.Option(help="A .csv, .csv.gz, .tsv or .parquet file.")],
    *,
    running: Given,
    reading: Given,
) -> None:
    """Write the chance of a right answer for every row of a log."""
    from goodfast.data.write import check_output, write_table

    check_output(out, [model, log])
    tracer, answers = _opened(model, log, running, reading)
    table = tracer.predict_table(answers)
    write_table(table, out, inputs=[model, log])
    logger.info(f"Wrote {len(table):,} predictions to {out}.")


@app.command()
@with_options(training=TRAINING, reading=READING)
def cv(
    log: LogPath,
    protocol: Annotated[
        str, typer.Option(help="full scores every answer; paper, each student's last 100.")
    ] = "full",
    folds: Folds = 5,
    fold: Fold = None,
    jobs: Jobs = 1,
    as_json: Json = False,
    *,
    training: Given,
    reading: Given,
) -> None:
    """Cross-validate by student, and give the means over folds."""
    from goodfast.training.distributed import torchrun_group

    tracer = goodfast.KnowledgeTracer(**training)
    with torchrun_group(tracer.device) as first:
        result = goodfast.cross_validate(
            tracer, log, protocol=protocol, folds=folds, fold=fold, jobs=jobs, **reading
        )
    if not as_json:
        brief = ("fold", "auc", "acc", "rmse", "kl", "answers", "epochs", "sampling_steps")
        result["folds"] = [{name: figures[name] for name in brief} for figures in result["folds"]]
    if first:
        show(result, as_json)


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
    tracer, answers = _opened(model, log, running, reading)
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
    *,
    running: Given,
    reading: Given,
) -> None:
    """Write one self-contained HTML page that a teacher can read."""
    from goodfast.data.write import check_output
    from goodfast.report.page import write_report

    check_output(out, [model, log])
    tracer, answers = _opened(model, log, running, reading)
    write_report(tracer, answers, out, students=student, include_trained=every, inputs=[model, log])
    logger.info(f"Wrote {out}.")


@app.command()
@with_options(reading=READING)
def reproduce(
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...")],
    out: Annotated[Path, typer.Option(help="The folder for results. A second run resumes the first.")],
    part: Annotated[list[str] | None, typer.Option(help="Run only this experiment. May be repeated.")] = None,
    backbone: Annotated[list[str] | None, typer.Option(help="Run only this model. May be repeated.")] = None,
    protocol: Annotated[str | None, typer.Option(help="full or paper; each paper's own by default.")] = None,
    folds: Folds = 5,
    fold: Fold = None,
    epochs: int = 200,
    seed: int = 0,
    device: str = "auto",
    jobs: Jobs = 1,
    *,
    reading: Given,
) -> None:
    """Run the experiments of the GOOD and TBKT papers on any logs."""
    from goodfast.report.reproduce import reproduce

    chosen = {"parts": part, "backbones": backbone, "protocol": protocol, "folds": folds, "fold": fold}
    reproduce(logs, out, **chosen, epochs=epochs, seed=seed, device=device, jobs=jobs, **reading)  # type: ignore[arg-type]
    logger.info(f"Wrote the results to {out}.")


@app.command()
def models(as_json: Json = False) -> None:
    """List the backbones, baselines and plug-ins."""
    from goodfast.models.registry import catalogue

    listed = catalogue()
    if as_json:
        show({"models": listed}, as_json)
    else:
        show_rows((entry["name"], entry["kind"], entry["summary"]) for entry in listed)


@app.command()
def doctor(device: str = "auto", as_json: Json = False) -> None:
    """Say which device and backend will be used, and why."""
    from goodfast.doctor import diagnose

    show(diagnose(device), as_json)
