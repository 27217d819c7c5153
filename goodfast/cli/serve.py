"""Commands that run the HTTP service, retrain its model, and move answers into and out of its store."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from goodfast.cli.app import Given, app, logger, noted
from goodfast.cli.options import LOADING, READING, Json, Logs, ModelPath, with_options
from goodfast.cli.show import show, show_records

_STORE_HELP = "A SQLite file, or a postgresql:// URL."
StoreAddress = Annotated[str, typer.Argument(metavar="STORE", help=_STORE_HELP)]
StoreOption = Annotated[str, typer.Option(envvar="GOODFAST_STORE", help=_STORE_HELP)]
REFUSED = 3  # an exit status, as for `evaluate --fail-if`

store_commands = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(store_commands, name="store", help="Load answers into the service's store, or export them.")


@app.command()
@with_options(loading=LOADING)
def serve(
    model: ModelPath,
    store: StoreOption = "students.db",
    host: Annotated[str, typer.Option(help="The address. Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, help="How many processes answer requests.")] = 1,
    token: Annotated[
        str | None, typer.Option(envvar="GOODFAST_TOKEN", help="The bearer token that requests must carry.")
    ] = None,
    cache_mb: Annotated[int, typer.Option(min=0, help="Each worker's memory for students' states.")] = 100,
    *,
    loading: Given,
) -> None:
    """Take students' answers and give predictions over HTTP."""
    from goodfast.serve.server import run
    from goodfast.serve.settings import ServiceSettings

    token = (token or "").strip() or None
    run(ServiceSettings(str(model), store, token, cache_mb, loading), host, port, workers)


@app.command()
@with_options(loading=LOADING)
def retrain(
    model: ModelPath,
    store: StoreOption = "students.db",
    keep: Annotated[int, typer.Option(min=0, help="How many earlier models to keep.")] = 5,
    force: Annotated[
        bool, typer.Option("--force", help="Fit and use a new model, whatever it scores.")
    ] = False,
    as_json: Json = False,
    *,
    loading: Given,
) -> None:
    """Score a model on new answers, and replace it with a fresh fit unless that is clearly worse."""
    from goodfast.serve.retraining import retrain as retraining
    from goodfast.serve.store.database import Store

    def show_days(days: list[Given]) -> None:
        if not as_json:
            show_records(days)
            print(flush=True)

    with closing(Store(store, create=False)) as students:
        result = retraining.retrain(
            model.expanduser(), students, keep=keep, force=force, loading=loading, show_days=show_days
        )
    outcome = {"outcome": result.outcome, "reason": retraining.REASONS[result.outcome]}
    show({"days": result.days if as_json else [], "models": result.models, **outcome}, as_json)
    if result.outcome in ("worse", "incomplete"):
        raise typer.Exit(REFUSED)


@app.command()
def rollback(model: ModelPath, as_json: Json = False) -> None:
    """Return to the last different model that `retrain` has kept. The service may go on running."""
    from goodfast.serve.retraining.earlier_models import roll_back

    restored, withdrawn = roll_back(model.expanduser())
    show({"model": str(model), "restored": restored.name, "withdrawn": withdrawn and str(withdrawn)}, as_json)


@store_commands.command("import")
@with_options(reading=READING)
def import_answers(
    store: StoreAddress,
    log: Logs,
    model: Annotated[Path | None, typer.Option(help="Read the log as this model's own log was read.")] = None,
    append: Annotated[
        bool,
        typer.Option("--append", help="Add answers with no record_id to students who are stored already."),
    ] = False,
    *,
    reading: Given,
) -> None:
    """Add a log's answers to a store: all of them, or none."""
    from goodfast.io.read import read_log
    from goodfast.serve.store.database import Store
    from goodfast.serve.transfer import import_log, read_for_import
    from goodfast.tracer import Tracer

    read = read_log if model is None else Tracer.load(model, device="cpu").read
    answers = noted(read_for_import(log, read, **reading))  # with no sample rows, since cron may run this
    with closing(Store(store)) as students:
        receipt = import_log(students, answers, append)
    logger.info(f"Stored {receipt.stored:,} answers in {students.name}.")
    if receipt.repeated:
        logger.info(
            f"Left out {receipt.repeated:,} that were stored already, {receipt.conflicting:,} of them with "
            "another mark."
        )


@store_commands.command("export")
def export_answers(
    store: StoreAddress,
    out: Annotated[Path, typer.Option(help="The log to write: .parquet, .csv, .csv.gz or .tsv.")],
) -> None:
    """Write every stored answer as a log, for `update` and `evaluate`. The service may go on running."""
    from goodfast.serve.store.database import Store
    from goodfast.serve.transfer import export_log

    with closing(Store(store, create=False)) as students:
        count = export_log(students, out)
    logger.info(f"Wrote {count:,} answers to {out}.")
