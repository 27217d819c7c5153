import json

import pandas as pd
import pytest
from typer.testing import CliRunner

import goodfast
from goodfast.cli.app import app
from goodfast.errors import ArgumentError
from goodfast.splits import ByStudent, ByTime, Given, NewQuestions

LOG = goodfast.simulate(80, 30, 30)
LOG["part"] = LOG["user_id"].factorize()[0] % 2
SINCE = int(LOG["timestamp"].median())


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LOG.to_csv("log.csv", index=False)
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False)


@pytest.mark.parametrize(
    ("flags", "split"),
    [
        ("--folds 2 --split-seed 3", ByStudent(2, 3)),
        (f"--since {SINCE}", ByTime(SINCE)),
        ("--new-questions 0.3", NewQuestions(0.3)),
        ("--fold-column part", Given("part")),
    ],
)
def test_compare_gives_what_python_gives(run, flags, split):
    own = "irt,backbone_options__estimate_ability=true"
    printed = run(f"compare log.csv --backbone pfa --backbone {own} --seeds 1 {flags} --json").stdout
    models = ["pfa", goodfast.KnowledgeTracer("irt", backbone_options={"estimate_ability": True})]
    expected = goodfast.compare(models, LOG, split=split, seeds=1).table.loc["irt"].drop("seconds")
    row = json.loads(printed, parse_constant=pytest.fail)["models"][1]
    assert row["model"] == own and {key: row[key] for key in expected.index} == pytest.approx(dict(expected))


def test_compare_writes_tables_and_predictions(run, tmp_path):
    printed = run("compare log.csv --backbone pfa --seeds 2 --folds 2 --out runs --predictions p.csv").stdout
    auc = f"{pd.read_csv('runs/comparison.csv')['auc'][0]:.4f}"
    assert auc in printed and auc in (tmp_path / "runs/comparison.tex").read_text()
    assert len(pd.read_csv("p.csv")) == 2 * len(LOG)
    with pytest.raises(ArgumentError, match="--folds and --since ask for different splits"):
        run("compare log.csv --backbone pfa --folds 2 --since 2020-01-01")


def test_the_exit_status_follows_the_verdict(run):
    for name in ("pfa", "best_lr"):
        goodfast.KnowledgeTracer(name).fit(LOG[LOG["part"] == 0]).save(name)
    statuses = [
        run(f"evaluate {new} log.csv --against {old} {flag}").exit_code
        for flag in ("", "--fail-if worse", "--fail-if not-better")
        for new, old in (("best_lr", "pfa"), ("pfa", "pfa"), ("pfa", "best_lr"))
    ]
    assert statuses == [0, 0, 0, 0, 0, 3, 0, 3, 3]
    with pytest.raises(ArgumentError, match="needs --against"):
        run("evaluate pfa log.csv --fail-if worse")
