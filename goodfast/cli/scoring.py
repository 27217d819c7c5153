"""The command that scores a trained model."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from goodfast.cli.app import Given, app, logger, noted
from goodfast.cli.options import (
    LOADING,
    READING,
    All,
    Json,
    Logs,
    ModelPath,
    StepsAhead,
    TrainedOn,
    with_options,
)
from goodfast.cli.show import show
from goodfast.errors import ArgumentError

FAILED_COMPARISON = 3  # an exit status. 1 is an error, and 2 a mistake in the command's arguments


class FailIf(StrEnum):
    """The verdicts of `evaluate --against` that can count as a failure."""

    WORSE = "worse"
    NOT_BETTER = "not-better"


FAILING_VERDICTS = {FailIf.WORSE: ["worse"], FailIf.NOT_BETTER: ["worse", "undecided"]}


@app.command()
@with_options(running=LOADING, reading=READING)
def evaluate(
    model: ModelPath,
    logs: Logs,
    against: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Score this model too, on the answers that neither trained on."),
    ] = None,
    against_backbone: Annotated[
        str | None, typer.Option(help="package.module:Class, if the --against model has your own backbone.")
    ] = None,
    fail_if: Annotated[
        FailIf | None,
        typer.Option(help="Exit with status 3 if the gain's interval lies below 0, or unless it lies above."),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="DATE", help="Score only the answers from this date or time on.")
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="day", help="Also give AUC, log loss and calibration for each day.")
    ] = None,
    steps_ahead: StepsAhead = 1,
    every: All = False,
    trained_on: TrainedOn = None,
    as_json: Json = False,
    *,
    running: Given,
    reading: Given,
) -> None:
    """Score a model, alone or against another. Answers that it was trained on are left out."""
    from goodfast.inference.evaluate import evaluate, repeats_note
    from goodfast.tracer import Tracer

    if fail_if and against is None:
        raise ArgumentError("--fail-if needs --against, the model to compare with.")
    tracer, other = Tracer.load(model, **running), None
    if against is not None:
        old = Tracer.load(against, **running | {"backbone": against_backbone})
        other = old.fitted, old.read(logs, **reading)
    answers = noted(tracer.read(logs, **reading))
    result = evaluate(tracer.fitted, answers, every, other, steps_ahead, trained_on, since, by)
    if result["repeats"]:
        logger.info(repeats_note(result["repeats"]))
    if result["left_out"]:
        logger.info(
            f"Left out {result['left_out']:,} answers that {'either' if against else 'the'} model was "
            "or may have been trained on; --all scores them too."
        )
    show(result, as_json)
    if fail_if and result["verdict"] in FAILING_VERDICTS[fail_if]:
        raise typer.Exit(FAILED_COMPARISON)
