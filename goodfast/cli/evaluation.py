"""Commands that score and compare models."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import goodfast
from goodfast.cli.app import Given, app, logger, noted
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
    TrainedOn,
    parse_pairs,
    with_options,
)
from goodfast.cli.show import show, show_rows
from goodfast.errors import ArgumentError

if TYPE_CHECKING:
    from goodfast.splits import Split
    from goodfast.tracer import Tracer

FAILED_COMPARISON = 3  # an exit status. 1 is an error, and 2 a mistake in the command's arguments

Logs = Annotated[list[Path], typer.Argument(metavar="LOG...", help="Files or folders of answers.")]
Protocol = Annotated[
    str,
    typer.Option(help="full scores every answer; paper, each student's last 100; pykt, what pyKT scores."),
]
StepsAhead = Annotated[
    int, typer.Option(help="Predict this many answers ahead, with the answers in between hidden.")
]


class FailIf(StrEnum):
    """The verdicts of `evaluate --against` that can count as a failure."""

    WORSE = "worse"
    NOT_BETTER = "not-better"


FAILING_VERDICTS = {FailIf.WORSE: ["worse"], FailIf.NOT_BETTER: ["worse", "undecided"]}


@app.command()
@with_options(running=LOADING, reading=READING)
def evaluate(
    model: ModelPath,
    log: LogPath,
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
    steps_ahead: StepsAhead = 1,
    every: All = False,
    trained_on: TrainedOn = None,
    as_json: Json = False,
    *,
    running: Given,
    reading: Given,
) -> None:
    """Score a model, alone or against another. Answers that it was trained on are left out."""
    from goodfast.inference.evaluate import evaluate
    from goodfast.tracer import Tracer

    if fail_if and against is None:
        raise ArgumentError("--fail-if needs --against, the model to compare with.")
    tracer, other = Tracer.load(model, **running), None
    if against is not None:
        old = Tracer.load(against, **running | {"backbone": against_backbone})
        other = old.fitted, old.read(log, **reading)
    result = evaluate(
        tracer.fitted, noted(tracer.read(log, **reading)), every, other, steps_ahead, trained_on
    )
    if result["left_out"]:
        logger.info(
            f"Left out {result['left_out']:,} answers that {'either' if against else 'the'} model was "
            "trained on; --all scores them too."
        )
    show(result, as_json)
    if fail_if and result["verdict"] in FAILING_VERDICTS[fail_if]:
        raise typer.Exit(FAILED_COMPARISON)


@app.command()
@with_options(
    training={name: option for name, option in TRAINING.items() if name not in ("backbone", "plugin")}
    | {"seed": (int, "The first training seed (0 by default).")},
    splitting={
        "folds": (int, "Test on new students, in this many folds. This is the default, with 5."),
        "since": (str, "Test on the answers from this date or time on."),
        "new_questions": (float, "Test on this share of the questions, which training never sees."),
        "fold_column": (str, "Test on the folds that this column of the log names."),
        "test": (Path, "Test on this log, such as pyKT's test.csv."),
        "split_seed": (int, "Decides which students or questions are tested (0 by default)."),
    },
    reading=READING,
)
def compare(
    logs: Logs,
    backbone: Annotated[
        list[str],
        typer.Option(
            help="A model, as in akt, akt+good or akt,d_model=128. Repeat it; gains are over the first."
        ),
    ],
    seeds: Annotated[int, typer.Option(help="How many times each model trains on each fold.")] = 3,
    protocol: Protocol = "full",
    fold: Annotated[
        list[int] | None, typer.Option(help="Run only this fold, from 0. May be repeated.")
    ] = None,
    steps_ahead: StepsAhead = 1,
    out: Annotated[
        Path | None,
        typer.Option(help="A folder for the runs, tables and plot. A second command resumes the first."),
    ] = None,
    predictions: Annotated[
        Path | None, typer.Option(help="Write every prediction to this .csv, .tsv or .parquet file.")
    ] = None,
    jobs: Jobs = 1,
    as_json: Json = False,
    *,
    training: Given,
    splitting: Given,
    reading: Given,
) -> None:
    """Compare models on the same folds. Each is tested against the first."""
    from goodfast.io.write import check_output, write_table
    from goodfast.training.distributed import torchrun_group

    models, split = {name: _tracer(name, training) for name in backbone}, _split(**splitting)
    if predictions is not None:
        check_output(predictions, [*logs, splitting.get("test")])
    how = {"split": split, "seeds": seeds, "protocol": protocol, "fold": fold, "steps_ahead": steps_ahead}
    with torchrun_group(training.get("device", "auto")) as first:
        result = goodfast.compare(models, logs, **how, out=out, jobs=jobs, **reading)
    if not first:
        return
    if as_json:
        show(result.to_dict(), as_json)
    else:
        show_rows(result.rows())
        logger.info(result.method)
    if out is not None:
        result.save(out)
        logger.info(f"Wrote comparison.md, comparison.tex, comparison.csv and comparison.png in {out}.")
    if predictions is not None:
        write_table(result.predictions, predictions)


def _tracer(description: str, shared: Given) -> "Tracer":
    """The model that "backbone+plugin,parameter=value,..." describes."""
    from goodfast.evaluation.compare import tracer_named

    name, *pairs = description.split(",")
    return tracer_named(name).set_params(**shared).set_params(**parse_pairs("--backbone", pairs))


def _split(split_seed: int = 0, **given: Any) -> "Split":
    from goodfast import splits

    if len(given) > 1 and set(given) != {"fold_column", "test"}:
        flags = " and ".join(f"--{name.replace('_', '-')}" for name in given)
        raise ArgumentError(f"{flags} ask for different splits. Choose one.")
    if "since" in given:
        return splits.ByTime(given["since"])
    if "new_questions" in given:
        return splits.NewQuestions(given["new_questions"], split_seed)
    if "fold_column" in given or "test" in given:
        return splits.Given(given.get("fold_column"), given.get("test"))
    return splits.ByStudent(given.get("folds", 5), split_seed)


@app.command()
@with_options(training=TRAINING, reading=READING)
def cv(
    log: LogPath,
    protocol: Protocol = "full",
    folds: Folds = 5,
    fold: Fold = None,
    jobs: Jobs = 1,
    as_json: Json = False,
    *,
    training: Given,
    reading: Given,
) -> None:
    """Cross-validate by student, and give the means over folds."""
    from goodfast.tracer import Tracer
    from goodfast.training.distributed import torchrun_group

    tracer = Tracer(**training)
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
