"""`write_report`: one HTML file that needs no network and runs no script."""

import math
import os
from base64 import b64encode
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

import jinja2
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from goodfast.io.write import atomic_output
from goodfast.report import plots
from goodfast.report.findings import Findings, examine
from goodfast.report.style import INK, MASTERY_COLOURS, image
from goodfast.tracer import Tracer


def write_report(
    tracer: Tracer,
    log: Any,
    out: str | os.PathLike,
    *,
    students: Any = None,
    include_trained: bool = False,
    trained_on: str | None = None,
    inputs: Iterable[Any] = (),
    **reading: Any,
) -> Findings:
    """Write the report on a fitted tracer and a log, and return what it shows.

    `students` get a mastery heat map; by default a low, a middling and a high scorer do. Answers that the
    model was trained on are scored only with `include_trained`, or if the log has no others. `out` may
    not be or lie in the log or any path of `inputs`.
    """
    with atomic_output(out, inputs=[log, *inputs]) as temporary:
        findings = examine(
            tracer, log, students=students, include_trained=include_trained, trained_on=trained_on, **reading
        )
        temporary.write_text(render(findings), "utf-8", "replace")
    return findings


def render(findings: Findings) -> str:
    """Users' names are HTML text, never part of a picture, so the browser's fonts draw any script."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(number=_number, picture=_picture, shade=_shade)
    template = environment.from_string(files("goodfast.report").joinpath("page.html").read_text("utf-8"))
    return template.render(f=findings, plots=plots)


def _number(value: float, spec: str = ",") -> str:
    return "n/a" if math.isnan(value) else format(value, spec)


def _picture(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + b64encode(image(figure, "svg")).decode()


def _shade(chance: float) -> str:
    ink = "#fff" if abs(chance - 0.5) > 0.34 else INK
    return f"background:{to_hex(colormaps[MASTERY_COLOURS](float(chance)))};color:{ink}"
