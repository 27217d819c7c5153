"""The figures' shared style, and helpers that draw users' names as plain text in any script."""

import io
from collections.abc import Iterable
from functools import cache
from typing import Any

from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font

BLUE, ORANGE, GREEN, GREY, INK, RULE = "#2563a8", "#d9772b", "#2f8f6b", "#8b94a1", "#1f2933", "#e4e8ed"
PALETTE = (BLUE, ORANGE, GREEN, "#8a5cb8", "#b8435a", GREY)
FONT = "DejaVu Sans"  # ships with matplotlib


def panels(
    count: int = 1, size: tuple[float, float] = (5.0, 3.3), across: int = 3
) -> tuple[Figure, list[Axes]]:
    """A figure with `count` axes, `across` to a row, each of `size` inches. It bypasses pyplot."""
    columns = min(count, across)
    rows = -(-count // columns)
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set_color(GREY)
        ax.tick_params(color=GREY, labelcolor=INK, labelsize=9)
        ax.grid(axis="y", color=RULE)
        ax.set_axisbelow(True)
    return figure, axes


def image(figure: Figure, kind: str) -> bytes:
    """The figure as the bytes of a file of this kind, such as "svg" or "png"."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=130, metadata={"Date": None} if kind == "svg" else None)
    return buffer.getvalue()


@cache
def _family_with(character: str) -> str | None:
    """The name of an installed font that can draw the character, preferring the default one."""
    # Matplotlib's "Last Resort" font claims every character, but draws only placeholders.
    fonts = (f for f in font_manager.fontManager.ttflist if not f.name.startswith("Last Resort"))
    for font in sorted(fonts, key=lambda f: f.name != FONT):
        if font.style == "normal" and font.weight == 400 and ord(character) in _characters(font.fname):
            return font.name
    return None


@cache
def _characters(file: str) -> frozenset[int]:
    try:
        return frozenset(FT2Font(file).get_charmap())
    except (OSError, RuntimeError):  # removed or damaged since matplotlib listed it
        return frozenset()


def literal(names: Iterable[str], longest: int = 40) -> tuple[list[str], dict[str, Any]]:
    """Names as they can be drawn, and the text options to draw them with.

    `$` starts no formula. A character that no installed font has is written as its code, as in \\u5206.
    """
    short = [name if len(name) <= longest else name[: longest - 1] + "…" for name in names]
    family = {c: _family_with(c) if c.isprintable() else None for c in set("".join(short))}
    texts = ["".join(c if family[c] else c.encode("unicode_escape").decode() for c in name) for name in short]
    others = sorted({name for name in family.values() if name and name != FONT})
    return texts, {"parse_math": False, "usetex": False, "fontfamily": [FONT, *others]}


def title(ax: Axes, text: str, then: str = "") -> None:
    """Give the axes a title: a user's name in `text`, drawn literally, then our own words in `then`."""
    (drawn,), options = literal([text])
    ax.set_title(drawn + then, loc="left", fontsize=10, color=INK, **options)
