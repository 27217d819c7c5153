"""`write_report`: one HTML file that needs no network and runs no script."""

import math
import os
from bisect import bisect_right
from collections.abc import Iterable
from functools import cache
from typing import Any

import jinja2

from goodfast.data.log import Log
from goodfast.fitted import Fitted
from goodfast.io.write import atomic_output
from goodfast.report.findings import Findings, examine, findings_of
from goodfast.report.shades import MASTERY_COLOURS, MASTERY_EDGES
from goodfast.teaching import mastery
from goodfast.teaching.questions import FEWEST_STUDENTS
from goodfast.tracer import Tracer


def write_report(
    tracer: Tracer,
    log: Any,
    out: str | os.PathLike,
    *,
    students: Any = None,
    include_trained: bool = False,
    trained_on: str | None = None,
    timestamp: Any = None,
    title: str | None = None,
    inputs: Iterable[Any] = (),
    **reading: Any,
) -> Findings:
    """Write the report on a class and a model.

    Args:
        tracer: A fitted tracer.
        log: The class's answers, as a DataFrame or a path.
        out: The HTML file to write.
        students: The ids whose mastery is shown over time. By default a low, a middling and a high scorer.
        include_trained: Also score the model on answers that it was trained on. That happens anyway, with a
            warning on the page, if the log has no others. The teacher's part always covers the whole log.
        trained_on: As for `KnowledgeTracer.evaluate`.
        timestamp: The moment to which the class's mastery has faded. By default it has not faded.
        title: The page's heading, such as the class's name.
        inputs: Paths, besides the log, that `out` must not overwrite or lie in.
        **reading: `read_log`'s options.

    Returns:
        The tables and figures that the page shows.
    """
    scoring: dict[str, Any] = {"include_trained": include_trained, "trained_on": trained_on}
    with atomic_output(out, inputs=[log, *inputs]) as temporary:
        findings = examine(tracer, log, students=students, timestamp=timestamp, **scoring, **reading)
        temporary.write_text(_render(findings, title, faded=timestamp is not None), "utf-8", "replace")
    return findings


def report_html(
    fitted: Fitted, log: Log, *, title: str | None = None, students: Any = None, timestamp: Any = None
) -> str:
    """The page that `write_report` writes, for a log that has been read."""
    return _render(findings_of(fitted, log, students, timestamp), title, faded=timestamp is not None)


def _render(findings: Findings, title: str | None, faded: bool) -> str:
    return _page().render(f=findings, title=title or "Learning report", faded=faded)


@cache
def _page() -> jinja2.Template:
    """Users' names are HTML text, never part of a picture, so the browser's fonts draw any script."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("goodfast.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        date=_date, number=_number, per_cent=mastery.per_cent, shade=_shade, shorten=_shorten
    )
    environment.tests["missing"] = lambda value: not math.isfinite(value)
    constants = {"limits": mastery, "edges": MASTERY_EDGES, "fewest_students": FEWEST_STUDENTS}
    return environment.get_template("page.html", globals=constants)


def _date(moment: Any) -> str:
    return f"{moment.day} {moment:%B %Y}"


def _shorten(name: str) -> str:
    """Keep both ends of a long name, since ids often differ only at the end."""
    return name if len(name) <= 48 else f"{name[:32]}…{name[-15:]}"


def _number(value: float, spec: str = ",") -> str:
    return "n/a" if math.isnan(value) else format(value, spec)


def _shade(share: float) -> str:
    return f"background:{MASTERY_COLOURS[bisect_right(MASTERY_EDGES[1:-1], share + 1e-11)]}"
