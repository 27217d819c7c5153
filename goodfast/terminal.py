"""Makes users' text safe to print."""

import re

# Control codes, and the marks that reverse the direction of the text that follows them.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` as one line, with each control code spelled out, as in \\x1b."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """`printable`, for a message whose line breaks are meant."""
    return "\n".join(map(printable, text.split("\n")))
