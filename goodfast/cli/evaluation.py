"""Commands that compare models."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import goodfast
from goodfast.cli.app import Given, app, logger
from goodfast.cli.options import (
    READING,
    TRAINING,
    Fold,
    Folds,
    Jobs,
    Json,
    LogPath,
    Logs,
    StepsAhead,
    parse_pairs,
    with_options,
)
from goodfast.cli.show import show, show_rows
from goodfast.errors import ArgumentError

if TYPE_CHECKING:
    from goodfast.splits import Split
    from goodfast.tracer import Tracer

Protocol = Annotated[
    str,
    typer.Option(help="full scores every answer; paper, each student's last 100; pykt, what pyKT scores."),
]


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
