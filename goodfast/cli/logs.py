"""Commands that look at a log."""

import goodfast
from goodfast.cli.app import Given, app
from goodfast.cli.options import READING, Json, Logs, with_options
from goodfast.cli.show import show
from goodfast.terminal import printable


@app.command()
@with_options(reading=READING)
def inspect(logs: Logs, as_json: Json = False, *, reading: Given) -> None:
    """Say what a log holds, and how it is read. That includes the rows that are merged or skipped."""
    from goodfast.io import summary

    answers = goodfast.read_log(logs, **reading)
    copies, about_copies = summary.describe_copied_students(answers)
    counts = summary.summarise(answers) | {"copied_students": len(copies)}
    notes = summary.reading_notes(answers) + ([about_copies] if about_copies else [])
    if as_json:
        show(
            counts | {"reading": summary.reading_details(answers), "copies": copies, "notes": notes}, as_json
        )
        return
    show(counts, as_json)
    for lines in (summary.describe_reading(answers), notes):
        if lines:
            print("", *map(printable, lines), sep="\n")
