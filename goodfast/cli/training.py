"""Commands that train a model and predict with it."""

from pathlib import Path
from typing import Annotated

import typer

from goodfast.cli.app import Given, app, logger, opened
from goodfast.cli.options import (
    LOADING,
    READING,
    TRAINING,
    Json,
    Logs,
    ModelPath,
    Overwrite,
    TrainedOn,
    Validation,
    with_options,
)
from goodfast.cli.show import show
from goodfast.errors import ArgumentError


@app.command()
@with_options(training=TRAINING, reading=READING)
def train(
    out: Annotated[Path, typer.Option(help="The folder for the model, saved after every epoch.")],
    log: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[LOG]...", help="Files or folders of answers.", readable=False, show_default=False
        ),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the interrupted run in --out.")
    ] = False,
    overwrite: Overwrite = False,
    validation: Validation = None,
    trained_on: TrainedOn = None,
    as_json: Json = False,
    *,
    training: Given,
    reading: Given,
) -> None:
    """Train a model. A tenth of the students are held out to stop on.

    With --questions and no log, it saves the default model as it ships, ready to serve those questions.
    """
    if not log:
        if "questions" not in training or resume or validation or trained_on:
            raise ArgumentError("train needs a LOG of answers or, if there are none yet, just --questions.")
        show(_save_untrained(out, overwrite, training, reading), as_json)
        return

    from goodfast.checkpoint.folder import check_free
    from goodfast.inference.evaluate import describe_training
    from goodfast.io.read import read_log
    from goodfast.io.summary import reading_details, reading_notes
    from goodfast.io.write import check_output
    from goodfast.progress import bars_hidden
    from goodfast.tracer import Tracer
    from goodfast.training.distributed import torchrun_group

    tracer = Tracer(**training)
    tracer.settings.check()
    check_output(out, [log, validation])
    check_free(out, overwrite, resume)
    with torchrun_group(tracer.device) as first:
        with bars_hidden(not (tracer.progress and first)):
            answers = read_log(log, **tracer.settings.reading_options() | reading).for_training()
        saving: Given = {"out": out, "resume": resume, "overwrite": overwrite}
        tracer.fit(answers, validation=validation, trained_on=trained_on, **saving)
    if first:
        result = {"model": str(out), **describe_training(tracer.fitted)}
        if as_json:  # people were told this when training began
            result["device"] = tracer.fitted.device
            result |= {"reading": reading_details(answers), "notes": reading_notes(answers)}
        show(result, as_json)


def _save_untrained(out: Path, overwrite: bool, training: Given, reading: Given) -> Given:
    from goodfast.io.write import check_output
    from goodfast.tracer import Tracer

    questions = training.pop("questions")
    check_output(out, [questions])
    of_model = ("timestamps", "features", "concept_separator")
    of_answers = {name: reading.pop(name) for name in of_model if name in reading}
    tracer = Tracer.pretrained(**training, **of_answers).add_questions(questions, **reading)
    tracer.save(out, overwrite=overwrite)
    return {"model": str(out), "questions": len(tracer.fitted.vocabulary.questions.names), "answers": 0}


@app.command()
@with_options(running=LOADING, reading=READING)
def predict(
    model: ModelPath,
    log: Logs,
    out: Annotated[Path, typer.Option(help="A .csv, .csv.gz, .tsv or .parquet file.")],
    *,
    running: Given,
    reading: Given,
) -> None:
    """Write the chance of a right answer for every row of a log."""
    from goodfast.io.write import check_output

    check_output(out, [model, log])
    tracer, answers = opened(model, log, running, reading)
    tracer.write_predictions(answers, out)
    logger.info(f"Wrote {len(answers.answer_of_row):,} predictions to {out}.")
