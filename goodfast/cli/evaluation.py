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
    TrainedOn,
    parse_pairs,
    with_options,
)
from goodfast.cli.show import show, show_rows
from goodfast.errors import ArgumentError, require_choice

if TYPE_CHECKING:
    from goodfast.evaluation.search import Search
    from goodfast.splits import Split
    from goodfast.tracer import Tracer

Protocol = Annotated[
    str,
    typer.Option(help="full scores all but repeats; paper, each student's last 100; pykt, what pyKT scores."),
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
            help="A model, as in akt, akt+good, pykt:dkvmn or akt,d_model=128. Repeat it; gains are "
            "over the first."
        ),
    ],
    seeds: Annotated[int, typer.Option(help="How many times each model trains on each fold.")] = 3,
    protocol: Protocol = "full",
    fold: Annotated[
        list[int] | None, typer.Option(help="Run only this fold, from 0. May be repeated.")
    ] = None,
    steps_ahead: StepsAhead = 1,
    search: Annotated[
        list[str] | None,
        typer.Option(
            help="Values to choose among in each fold, as in learning_rate=0.001,0.003. May be repeated."
        ),
    ] = None,
    trials: Annotated[int, typer.Option(help="The most combinations that --search tries.")] = 8,
    train_share: Annotated[
        list[float] | None, typer.Option(help="Train on this share of the students. Repeat it for a curve.")
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            help="Slice by history, question_frequency, COLUMN or COLUMN=EDGE,EDGE. May be repeated."
        ),
    ] = None,
    with_predictions: Annotated[
        list[str] | None, typer.Option(help="NAME=FILE: another tool's row and probability. May be repeated.")
    ] = None,
    layout: Annotated[
        str, typer.Option(help="Of the tables in --out: long, or wide (models by logs).")
    ] = "long",
    keep_models: Annotated[bool, typer.Option("--keep-models", help="Save each model in --out.")] = False,
    trained_on: TrainedOn = None,
    out: Annotated[
        Path | None,
        typer.Option(help="A folder for the runs, tables and plot. A second command resumes the first."),
    ] = None,
    predictions: Annotated[
        Path | None, typer.Option(help="Write every prediction to this .csv, .tsv or .parquet file.")
    ] = None,
    jobs: Jobs = None,
    as_json: Json = False,
    *,
    training: Given,
    splitting: Given,
    reading: Given,
) -> None:
    """Compare models on the same folds. Each is tested against the first."""
    from goodfast.evaluation.comparison import LAYOUTS
    from goodfast.evaluation.outside import read_predictions
    from goodfast.io.write import check_output, write_table
    from goodfast.training.distributed import torchrun_group

    require_choice("layout", layout, LAYOUTS)
    if keep_models and out is None:
        raise ArgumentError("--keep-models needs --out, the folder to save them in.")
    models = _searched(_tracers(backbone, training), _lists("--search", search or []), trials)
    files = {
        name: str(file) for name, file in parse_pairs("--with-predictions", with_predictions or []).items()
    }
    others = {name: read_predictions(file) for name, file in files.items()}
    slicings = [
        _slicing(text, [splitting["test"]] if "test" in splitting else logs, reading) for text in by or []
    ]
    if predictions is not None:
        check_output(predictions, [*logs, splitting.get("test"), *files.values()])
    how = {"split": _split(**splitting), "seeds": seeds, "protocol": protocol, "fold": fold, "jobs": jobs}
    how |= {"steps_ahead": steps_ahead, "train_share": train_share or 1, "trained_on": trained_on}
    with torchrun_group(training.get("device", "auto")) as first:
        result = goodfast.compare(models, logs, **how, keep_models=keep_models, out=out, **reading)
    if not first:
        return
    for name, table in others.items():
        result = result.with_predictions(name, table)
    slices = {text: result.by(*slicing) for text, slicing in zip(by or [], slicings, strict=True)}
    if as_json:
        tables = {text: each.table.reset_index().to_dict("records") for text, each in slices.items()}
        show(result.to_dict() | ({"slices": tables} if slices else {}), as_json)
    else:
        show_rows(result.rows())
        for text, each in slices.items():
            show_rows([[""], [f"By {text}"]])
            show_rows(each.rows())
        logger.info(result.method)
    if out is not None:
        result.save(out, layout, list(slices.values()))
        logger.info(f"Wrote the tables and figures in {out}. Start with comparison.md.")
    if predictions is not None:
        write_table(result.predictions, predictions)


def _tracers(descriptions: list[str], shared: Given) -> dict[str, "Tracer"]:
    """The models that texts such as "backbone+plugin,parameter=value,..." describe.

    The `shared` settings of training by gradients go to the neural models, if there are any.
    """
    from goodfast.evaluation.search import tracer_named
    from goodfast.models import registry
    from goodfast.settings import GRADIENT_SETTINGS

    tracers = {text: tracer_named(text.partition(",")[0]) for text in descriptions}
    neural = {text for text, tracer in tracers.items() if registry.traits(tracer.backbone).neural}
    for text, tracer in tracers.items():
        left_out = GRADIENT_SETTINGS if neural and text not in neural else ()
        tracer.set_params(**{name: value for name, value in shared.items() if name not in left_out})
        tracer.set_params(**parse_pairs("--backbone", text.split(",")[1:]))
    return tracers


def _lists(flag: str, texts: list[str]) -> dict[str, list[Any]]:
    """A dict from texts such as "name=value,value"."""
    parse_pairs(flag, texts)
    pairs = (text.split("=", 1) for text in texts)
    return {name: [parse_pairs(flag, [f"={v}"])[""] for v in values.split(",")] for name, values in pairs}


def _searched(
    tracers: dict[str, "Tracer"], space: dict[str, list[Any]], trials: int
) -> dict[str, "Tracer | Search"]:
    """Each model searches those of the parameters that it has. Every parameter must suit some model."""
    from goodfast.evaluation.search import Search

    spaces: dict[str, dict[str, list[Any]]] = {text: {} for text in tracers}
    for name, values in space.items():
        refusals = []
        for text, tracer in tracers.items():
            try:
                Search(tracer, {name: values[:1]})
                spaces[text][name] = values
            except ArgumentError as refusal:
                refusals.append(refusal)
        if len(refusals) == len(tracers):
            raise refusals[0]
    return {
        text: Search(each, spaces[text], trials) if spaces[text] else each for text, each in tracers.items()
    }


def _slicing(text: str, logs: list[Path], reading: Given) -> tuple[str, list[Any] | None]:
    """The column and the bins that --by names. A column that the logs lack is refused before any training."""
    from goodfast.evaluation.slices import COUNTS

    ((column, bins),) = _lists("--by", [text]).items() if "=" in text else [(text, None)]
    if column not in (*COUNTS, "user_id", "question_id", "concept_id"):
        for log in logs:
            goodfast.read_log(log, **reading | {"features": [column]})
    return column, bins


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
    jobs: Jobs = None,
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
        method = None if as_json else result.pop("method")
        show(result, as_json)
        if method:
            logger.info(method)
