"""Options that several commands share."""

import functools
import inspect
import json
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from goodfast.errors import ArgumentError
from goodfast.io.options import ReadOptions

LogPath = Annotated[Path, typer.Argument(metavar="LOG", help="A file or folder of answers.", readable=False)]
ModelPath = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A folder written by `train`.", readable=False)
]
Logs = Annotated[
    list[Path], typer.Argument(metavar="LOG...", help="Files or folders of answers.", readable=False)
]
StepsAhead = Annotated[
    int, typer.Option(help="Predict this many answers ahead, with the answers in between hidden.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a model in --out.")]
Validation = Annotated[
    Path | None, typer.Option(help="A log to validate on, in place of held-out students.", show_default=False)
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
All = Annotated[bool, typer.Option("--all", help="Also score the answers that the model was trained on.")]
TrainedOn = Annotated[
    str | None,
    typer.Option(
        help="Which answers of known students the model was trained on, where its record cannot tell: "
        "none, start, times or all.",
        show_default=False,
    ),
]
Folds = Annotated[int, typer.Option(help="How many folds the students are split into.")]
Fold = Annotated[int | None, typer.Option(help="Run only this fold, counting from 0.")]
Jobs = Annotated[
    int | None, typer.Option(help="Runs that train at once. By default, one for each core, or one on a GPU.")
]

Group = dict[str, tuple[Any, str]]  # parameter -> its type and help

RUNNING: Group = {
    "device": (str, "auto (the default), cpu, cuda, or one GPU, as in cuda:1."),
    "backend": (str, "auto (the default), reference (plain PyTorch) or fused (Triton)."),
    "sampler": (str, "auto (the default), kernel (one launch) or graph (the C++ runner)."),
    "sampling_steps": (str, "GOOD's DDIM steps: auto (the default) takes one, unless more clearly help."),
}
LOADING: Group = {"backbone": (str, "package.module:Class, if the model has your own backbone."), **RUNNING}
TRAINING: Group = {
    "backbone": (str, "A name from `goodfast models` (tally by default), or package.module:Class."),
    "plugin": (str, "good, hd or none (the default)."),
    "epochs": (int, "The most epochs (200 by default); training stops when validation stops improving."),
    "seed": (int, "Decides the split and all that is random (0 by default)."),
    "d_model": (int, "The model's width."),
    "dropout": (float, "The dropout rate."),
    "window": (int, "How many earlier answers the network reads at most (100 by default)."),
    "batch_size": (int, "Windows in one step."),
    "learning_rate": (float, "AdamW's rate."),
    "weight_decay": (float, "AdamW's weight decay."),
    "patience": (int, "Epochs without a better validation AUC before stopping."),
    "members": (int, "Copies of the model that train together and are averaged."),
    "precision": (str, "Of training: auto (the default), bfloat16 or float32."),
    "known_before": (str, "Those of --features that are known before their own answer, as in mode,lesson."),
    "questions": (Path, "A table with a row for each question: its concepts, and numbers that describe it."),
    "backbone_options": (list[str], "A backbone's own option, as in heads=4. May be repeated."),
    "plugin_options": (list[str], "A plug-in's own option, as in joint=true. May be repeated."),
    **RUNNING,
}
UPDATING: Group = {
    name: TRAINING[name] for name in ("seed", "batch_size", "learning_rate", "weight_decay", "patience")
} | LOADING
READING: Group = {
    f.name: (
        {"merge": bool, "pass_mark": float, "full_marks": float}.get(f.name, str),
        " ".join(
            [f.metadata["help"], f"({', '.join(choices)})" if (choices := f.metadata["choices"]) else ""]
        ),
    )
    for f in fields(ReadOptions)
}


def _json_or_text(text: str) -> Any:
    try:
        return json.loads({"True": "true", "False": "false"}.get(text, text))
    except ValueError:
        return text


def _value(name: str, given: Any) -> Any:
    if name == "sampling_steps":
        return _json_or_text(given)
    if not isinstance(given, list):
        return given
    return parse_pairs(f"--{name.replace('_', '-')}", given)


def parse_pairs(flag: str, pairs: list[str]) -> dict[str, Any]:
    """A dict from the texts "name=value" that were given to `flag`. A value is JSON, or else text."""
    if not all("=" in pair for pair in pairs):
        raise ArgumentError(f"{flag} takes name=value, not {' '.join(pairs)!r}.")
    return {key: _json_or_text(text) for key, _, text in (pair.partition("=") for pair in pairs)}


def with_options(**groups: Group) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a flag for each entry of each group.

    For each group, the command is passed a dict of the flags that the user set.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            for title, group in groups.items():
                given = {name: arguments.pop(name) for name in group}
                arguments[title] = {n: _value(n, value) for n, value in given.items() if value is not None}
            command(**arguments)

        own = [p for p in inspect.signature(command).parameters.values() if p.name not in groups]
        shared = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=Annotated[kind | None, typer.Option(help=text, show_default=False)],
            )
            for group in groups.values()
            for name, (kind, text) in group.items()
        ]
        run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in (*own, *shared)}
        return run

    return decorate
