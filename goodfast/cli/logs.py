"""Commands that look at a log."""

from typing import TYPE_CHECKING

import goodfast
from goodfast.cli.app import Given, app
from goodfast.cli.options import (
    READING,
    Json,
    LogPath,
    with_options,
)
from goodfast.cli.show import show

if TYPE_CHECKING:
    pass


@app.command()
@with_options(reading=READING)
def inspect(log: LogPath, as_json: Json = False, *, reading: Given) -> None:
    """Say what a log holds, and which rows were merged or skipped."""
    from goodfast.io.summary import reading_notes, summarise

    answers = goodfast.read_log(log, **reading)
    notes = reading_notes(answers)
    show(summarise(answers) | {"notes": notes}, as_json)
    if notes and not as_json:
        print("", *notes, sep="\n")
