"""Commands that run the HTTP service, and move answers into and out of its store."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

import goodfast
from goodfast.cli.app import Given, app, logger
from goodfast.cli.options import LOADING, READING, LogPath, ModelPath, with_options

_STORE_HELP = "A SQLite file, or a postgresql:// URL."
StoreAddress = Annotated[str, typer.Argument(metavar="STORE", help=_STORE_HELP)]

store_commands = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(store_commands, name="store", help="Load answers into the service's store, or export them.")


@app.command()
@with_options(loading=LOADING)
def serve(
    model: ModelPath,
    store: Annotated[str, typer.Option(envvar="GOODFAST_STORE", help=_STORE_HELP)] = "students.db",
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
    from goodfast.serve.server import ServiceSettings, run

    token = (token or "").strip() or None
    run(ServiceSettings(str(model), store, token, cache_mb, loading), host, port, workers)


@store_commands.command("import")
@with_options(reading=READING)
def import_answers(
    store: StoreAddress,
    log: LogPath,
    model: Annotated[Path | None, typer.Option(help="Read the log as this model's own log was read.")] = None,
    append: Annotated[
        bool,
        typer.Option("--append", help="Add answers with no record_id to students who are stored already."),
    ] = False,
    *,
    reading: Given,
) -> None:
    """Add a log's answers to a store: all of them, or none."""
    from goodfast.io.summary import log_reading_notes
    from goodfast.serve.store import Store
    from goodfast.serve.transfer import import_log

    read = goodfast.read_log if model is None else goodfast.KnowledgeTracer.load(model, device="cpu").read
    answers = read(log, keep_ids=True, **reading)
    if answers.format == "export" and answers.ignored_columns and "features" not in reading:
        # Another store's further columns are all features, and moving the store must not lose them.
        answers = read(log, keep_ids=True, features=answers.ignored_columns, **reading)
    log_reading_notes(answers)
    with closing(Store(store)) as students:
        stored, repeated = import_log(students, answers, append)
    left_out = f" Left out {repeated:,} whose record_id was stored already." if repeated else ""
    logger.info(f"Stored {stored:,} answers in {students.database.name}.{left_out}")


@store_commands.command("export")
def export_answers(
    store: StoreAddress,
    out: Annotated[Path, typer.Option(help="The log to write: .parquet, .csv, .csv.gz or .tsv.")],
) -> None:
    """Write every stored answer as a log, for `update` and `evaluate`. The service may go on running."""
    from goodfast.serve.store import Store
    from goodfast.serve.transfer import export_log

    with closing(Store(store, create=False)) as students:
        count = export_log(students, out)
    logger.info(f"Wrote {count:,} answers to {out}.")
