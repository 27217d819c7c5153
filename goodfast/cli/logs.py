"""Commands that look at a log."""

import goodfast
from goodfast.cli.app import Given, app
from goodfast.cli.options import READING, Json, LogPath, with_options
from goodfast.cli.show import show
from goodfast.terminal import printable


@app.command()
@with_options(reading=READING)
def inspect(log: LogPath, as_json: Json = False, *, reading: Given) -> None:
    """Say what a log holds, and how it is read. That includes the rows that are merged or skipped."""
    from goodfast.io.summary import describe_reading, reading_details, reading_notes, summarise

    answers = goodfast.read_log(log, **reading)
    notes = reading_notes(answers)
    if as_json:
        show(summarise(answers) | {"reading": reading_details(answers), "notes": notes}, as_json)
        return
    show(summarise(answers), as_json)
    for lines in filter(None, (describe_reading(answers), notes)):
        print("", *map(printable, lines), sep="\n")
