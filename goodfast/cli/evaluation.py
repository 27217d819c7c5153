"""Commands that score and compare models."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import goodfast
from goodfast.cli.app import Given, app, logger, opened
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
from goodfast.cli.show import show

if TYPE_CHECKING:
    pass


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
    tracer, answers = opened(model, log, running, reading)
    result = tracer.evaluate(answers, all=every)
    if result["left_out"]:
        logger.info(
            f"Left out {result['left_out']:,} answers that the model was trained on; --all scores them too."
        )
    show(result, as_json)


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
    from goodfast.experiments.reproduce import reproduce

    chosen = {"parts": part, "backbones": backbone, "protocol": protocol, "folds": folds, "fold": fold}
    reproduce(logs, out, **chosen, epochs=epochs, seed=seed, device=device, jobs=jobs, **reading)  # type: ignore[arg-type]
    logger.info(f"Wrote the results to {out}.")
