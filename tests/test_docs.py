"""The manual's code runs, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
import typer

import goodfast
from goodfast import errors
from goodfast.cli import app
from goodfast.tracer import Tracer

ROOT = Path(__file__).parent.parent


def run_python_in(page, **names):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), page, "exec"), names)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/answers.md",
        "docs/compare.md",
        "docs/default-model.md",
        "docs/explaining.md",
        "docs/inputs.md",
        "docs/reference.md",
        "docs/students.md",
        "docs/teaching.md",
    ],
)
def test_the_python_in_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python_in(page)


def test_the_python_in_the_training_page_runs(tmp_path, monkeypatch):
    for library in ("optuna", "tensorboard"):
        pytest.importorskip(library)
    monkeypatch.chdir(tmp_path)
    log = goodfast.simulate(30, 10)
    goodfast.KnowledgeTracer("pfa").fit(log, out="model")
    run_python_in("docs/training.md", goodfast=goodfast, log=log)


def test_the_reference_names_every_command_and_public_name():
    members = [name for name in vars(Tracer) if not name.startswith("_") and name != "fitted"]
    failures = ["NotFittedError", *(name for name in vars(errors) if name.endswith("Error"))]
    names = [*typer.main.get_command(app).commands, *goodfast.__all__, *members, *Tracer().get_params()]
    quoted = re.findall(r"`(?:KnowledgeTracer\.)?(\w+)", (ROOT / "docs/reference.md").read_text("utf-8"))
    assert [name for name in (*names, *failures) if name not in quoted] == []


def test_every_link_leads_to_a_file_and_heading():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                assert anchor in slugs, f"{page.name} links to {path}#{anchor}"
