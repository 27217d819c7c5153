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
    LogPath,
    ModelPath,
    with_options,
)
from goodfast.cli.show import show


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
    from goodfast.inference.evaluate import describe_training
    from goodfast.tracer import Tracer
    from goodfast.training.distributed import torchrun_group

    tracer = Tracer(**training)
    with torchrun_group(tracer.device) as first:
        tracer.fit(log, out=out, resume=resume, overwrite=overwrite, **reading)
    if first:
        show({"model": str(out), **describe_training(tracer.fitted)}, as_json)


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
    from goodfast.io.write import check_output, write_table

    check_output(out, [model, log])
    tracer, answers = opened(model, log, running, reading)
    table = tracer.predict_table(answers)
    write_table(table, out, inputs=[model, log])
    logger.info(f"Wrote {len(table):,} predictions to {out}.")
