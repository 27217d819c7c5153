"""Commands that change a trained model."""

from pathlib import Path
from typing import Annotated

import typer

from goodfast.cli.app import Given, app
from goodfast.cli.options import (
    READING,
    UPDATING,
    Json,
    Logs,
    ModelPath,
    Overwrite,
    TrainedOn,
    Validation,
    with_options,
)
from goodfast.cli.show import show


@app.command()
@with_options(running=UPDATING, reading=READING)
def update(
    model: ModelPath,
    logs: Logs,
    out: Annotated[Path, typer.Option(help="The folder for the result. With --overwrite it may be MODEL.")],
    overwrite: Overwrite = False,
    epochs: Annotated[int | None, typer.Option(help="The most epochs.", show_default=False)] = None,
    validation: Validation = None,
    trained_on: TrainedOn = None,
    force: Annotated[bool, typer.Option("--force", help="Accept the update without judging it.")] = False,
    as_json: Json = False,
    *,
    running: Given,
    reading: Given,
) -> None:
    """Train a model further on new answers. If they make it clearly worse, --out gets it as it was."""
    from goodfast.checkpoint.folder import check_free
    from goodfast.io.write import check_output
    from goodfast.tracer import Tracer

    check_output(out, [logs, validation])
    check_free(out, overwrite)
    tracer = Tracer.load(model, **running)
    tracer.partial_fit(
        logs, epochs=epochs, validation=validation, trained_on=trained_on, force=force, **reading
    )
    tracer.save(out, overwrite=overwrite)
    show({"model": str(out), **tracer.update_}, as_json)


@app.command()
def forget(
    model: ModelPath,
    students: Annotated[list[str], typer.Argument(metavar="ID...", help="The students' ids.")],
    as_json: Json = False,
) -> None:
    """Remove students from a model's training record. Its folder changes, and its predictions do not."""
    from goodfast.serve.retraining import earlier_models

    removed = earlier_models.forget(model.expanduser(), students)
    show({"model": str(model), "removed": removed, "not_in_record": len(set(students)) - removed}, as_json)
