"""The command that runs the papers' experiments."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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

if TYPE_CHECKING:
    pass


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
    jobs: Jobs = 1,
    *,
    reading: Given,
) -> None:
    """Run the experiments of the GOOD and TBKT papers on any logs."""
    from goodfast.experiments.reproduce import reproduce

    chosen = {"parts": part, "backbones": backbone, "protocol": protocol, "folds": folds, "fold": fold}
    reproduce(logs, out, **chosen, epochs=epochs, seed=seed, device=device, jobs=jobs, **reading)  # type: ignore[arg-type]
    logger.info(f"Wrote the results to {out}.")
