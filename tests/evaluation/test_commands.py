import json

import pandas as pd
import pytest
from typer.testing import CliRunner

import goodfast
from goodfast.cli.app import app
from goodfast.errors import ArgumentError
from goodfast.json_values import json_ready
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
    assert row["model"] == own and {key: row[key] for key in expected.index} == pytest.approx(
        json_ready(dict(expected))
    )


def test_compare_writes_tables_and_predictions(run, tmp_path):
    printed = run("compare log.csv --backbone pfa --seeds 2 --folds 2 --out runs --predictions p.csv").stdout
    auc = f"{pd.read_csv('runs/comparison.csv')['auc'][0]:.4f}"
    assert auc in printed and auc in (tmp_path / "runs/comparison.tex").read_text()
    assert len(pd.read_csv("p.csv")) == 2 * goodfast.read_log(LOG).scored.sum()
    with pytest.raises(ArgumentError, match="--folds and --since ask for different splits"):
        run("compare log.csv --backbone pfa --folds 2 --since 2020-01-01")


def test_compare_tunes_slices_and_takes_another_tools_predictions(run, tmp_path):
    models = "--backbone irt --backbone dkt,d_model=4 --epochs 1 --batch-size 64 --seeds 1 --fold 0"
    common = (
        f"compare log.csv {models} --search backbone_options__penalty=0.1,10 --train-share 0.5 --out runs"
    )
    run(f"{common} --keep-models --predictions p.csv")
    pd.read_csv("p.csv").query("model == 'irt'").to_csv("theirs.csv", index=False)
    printed = run(
        f"{common} --with-predictions theirs=theirs.csv --by part --by history=10 --layout wide --json"
    )
    result = json.loads(printed.stdout)
    assert [(each["reused"], bool(each.get("chosen"))) for each in result["runs"][:2]] == [
        (True, True),
        (True, False),
    ]
    assert result["models"][2]["gain"] == pytest.approx(0, abs=1e-6)
    assert [row["slice"] for row in result["slices"]["history=10"][::3]] == ["under 10", "10 or more"]
    assert r"\textbf" in (tmp_path / "runs/comparison.tex").read_text()
    assert set(pd.read_csv("runs/slices-1.csv")["slice"]) == {0, 1}
    for flags, message in [
        ("--search d_model=8,16", "d_model"),
        ("--by nowhere", "nowhere"),
        ("--keep-models", "--out"),
    ]:
        with pytest.raises(goodfast.GoodfastError, match=message):
            run(f"compare log.csv --backbone irt {flags}")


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
