"""The command that runs the papers' experiments."""

from pathlib import Path
from typing import Annotated

import typer

from goodfast.cli.app import Given, app, logger
from goodfast.cli.options import (
    READING,
    Fold,
    Folds,
    Jobs,
    Logs,
    with_options,
)


@app.command()
@with_options(reading=READING)
def reproduce(
    logs: Logs,
    out: Annotated[Path, typer.Option(help="The folder for results. A second run resumes the first.")],
    part: Annotated[list[str] | None, typer.Option(help="Run only this experiment. May be repeated.")] = None,
    backbone: Annotated[list[str] | None, typer.Option(help="Run only this model. May be repeated.")] = None,
    protocol: Annotated[
        str | None, typer.Option(help="full, paper or pykt. Each paper's own by default.")
    ] = None,
    folds: Folds = 5,
    fold: Fold = None,
    epochs: int = 200,
    seed: int = 0,
    device: str = "auto",
    jobs: Jobs = None,
    sampling_steps: Annotated[int, typer.Option(help="GOOD's DDIM steps on the test students.")] = 50,
    as_paper: Annotated[bool, typer.Option("--as-paper", help="Train GOOD as its paper describes.")] = False,
    *,
    reading: Given,
) -> None:
    """Run the experiments of the GOOD and TBKT papers on any logs."""
    from goodfast.experiments.reproduce import reproduce

    chosen = {"parts": part, "backbones": backbone, "protocol": protocol, "folds": folds, "fold": fold}
    training = {"epochs": epochs, "seed": seed, "sampling_steps": sampling_steps, "as_paper": as_paper}
    reproduce(logs, out, **chosen, **training, device=device, jobs=jobs, **reading)  # type: ignore[arg-type]
    logger.info(f"Wrote the results to {out}.")
