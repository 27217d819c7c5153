import json
import shutil

import pytest
from typer.testing import CliRunner

import goodfast
from goodfast.cli.app import app
from goodfast.errors import ArgumentError, DataError, OutputError
from goodfast.evaluation.kept_runs import RUNS_FOLDER
from goodfast.evaluation.runs import Run
from goodfast.experiments.parts import PARTS, Variant
from goodfast.experiments.reproduce import reproduce

LOG = goodfast.simulate(15, 10, 12, 3)
QUICK = {"epochs": 1, "folds": 3, "sampling_steps": 2, "jobs": 1, "progress": False}


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    out = tmp_path_factory.mktemp("all")
    return out, reproduce(LOG, out, backbones="dkt", fold=0, **QUICK)


@pytest.fixture
def trained(monkeypatch):
    """The backbone and fold of each run that is made."""
    made, execute = [], Run.execute

    def counting(run, file):
        made.append((run.settings.backbone, run.number))
        return execute(run, file)

    monkeypatch.setattr(Run, "execute", counting)
    return made


def test_every_part_is_written(everything):
    out, results = everything
    assert json.loads((out / "results.json").read_text()) == results
    text = (out / "results.md").read_text("utf-8")
    assert "Only fold 0 of 3" in text and "seed 0" in text and "samples 2 steps" in text
    for name, part in PARTS.items():
        assert part.title in text and (out / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert results["parts"][name]["protocol"] == ("full" if name == "tbkt" else "paper")
    assert all(row["plugin_options"]["joint"] for row in results["parts"]["lambda"]["rows"][1:])


def test_goods_gain_is_over_qdkt(everything):
    rows = {row["label"]: row for row in everything[1]["parts"]["table2"]["rows"]}
    assert list(rows) == ["dkt", "dkt + hd", "qdkt", "qdkt + good"]
    for label, plain in (("dkt + hd", "dkt"), ("qdkt + good", "qdkt")):
        gain = rows[label]["gain"]
        assert gain["auc"] == pytest.approx(rows[label]["auc"] - rows[plain]["auc"])
        assert gain["low"] <= gain["auc"] <= gain["high"] and gain["low"] < gain["high"]


def test_each_ablation_is_tested_against_full_good(everything):
    out, results = everything
    plain, full, *ablations = results["parts"]["ablations"]["rows"]
    assert plain["gain_over_full"] is full["gain_over_full"] is None and len(ablations) == 5
    for row in ablations:
        gain = row["gain_over_full"]
        assert gain["low"] <= gain["auc"] == pytest.approx(row["auc"] - full["auc"])
    assert (out / "results.md").read_text("utf-8").count("Against full GOOD") == 1


def test_the_results_say_how_good_was_trained(everything, tmp_path):
    assert "not with `as_paper`" in (everything[0] / "results.md").read_text("utf-8")
    LOG.to_csv(log := tmp_path / "log.csv", index=False)
    options = (
        "--part table3 --backbone qdkt --folds 3 --fold 0 --epochs 1 --sampling-steps 3 --as-paper --jobs 1"
    )
    arguments = ["reproduce", str(log), "--out", str(out := tmp_path / "out"), *options.split()]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    _, good = json.loads((out / "results.json").read_text())["parts"]["table3"]["rows"]
    assert good["plugin_options"] == {"as_paper": True} and good["sampling_steps"] == 3
    assert "trains as its paper describes" in (out / "results.md").read_text("utf-8")
    assert len(PARTS["ablations"].variants(["akt"], as_paper=True)) == 2 + 3


def test_parts_share_runs(everything, tmp_path, trained):
    # Table 2's four, five ablations, five more weights, and DKT under the other protocol.
    assert len(list((everything[0] / RUNS_FOLDER).iterdir())) == 4 + 5 + 5 + 1
    out = shutil.copytree(everything[0], tmp_path / "copy")
    again = reproduce(LOG, out, parts="table3", backbones="qdkt", fold=0, **QUICK)
    assert not trained and again["parts"] == {"table3": everything[1]["parts"]["table3"]}


def test_the_default_models_are_the_papers():
    assert len(PARTS["table2"].variants(None)) == 18 + 1  # and plain qdkt
    for part in PARTS.values():
        variants = part.variants(None)
        assert all(Variant(v.backbone) in variants for v in variants)


def test_it_resumes_and_agrees_with_cross_validate(tmp_path, trained, monkeypatch):
    options, counting = {"parts": "tbkt", "backbones": "pfa", **QUICK}, Run.execute

    def interrupted(*arguments):
        if len(trained) == 2:
            raise KeyboardInterrupt
        return counting(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "execute", interrupted)
        reproduce(LOG, tmp_path, **options)
    (row,) = reproduce(LOG, tmp_path, **options)["parts"]["tbkt"]["rows"]
    assert trained == [("pfa", 0), ("pfa", 1), ("pfa", 2)]
    scores = goodfast.cross_validate(goodfast.KnowledgeTracer("pfa"), LOG, folds=3)
    assert (row["auc"], row["auc_std"]) == pytest.approx((scores["auc"], scores["auc_std"]))

    trained.clear()
    next((tmp_path / RUNS_FOLDER).iterdir()).write_bytes(b"damaged")
    assert reproduce(LOG, tmp_path, **options)["parts"]["tbkt"]["rows"][0]["auc"] == row["auc"]
    assert len(trained) == 1
    for log, change in ((LOG[1:], {}), (LOG, {"seed": 1}), (LOG, {"timestamps": "start"})):
        trained.clear()
        reproduce(log, tmp_path, fold=0, **options, **change)
        assert len(trained) == 1


def test_labels_and_log_names(tmp_path):
    logs = {"<b>$x^$ | [a](b)\n# 分": LOG.drop(columns="timestamp"), "my_log": LOG}
    results = reproduce(logs, tmp_path, parts="tbkt", backbones=["irt", "das3h"], fold=0, **QUICK)
    labels = [row["label"] for row in results["parts"]["tbkt"]["rows"]]
    assert labels[1:3] == ["irt (estimate_ability)", "das3h (no timestamps: the all-time window only)"]
    assert labels[5] == "das3h"
    lines = (tmp_path / "results.md").read_text("utf-8").splitlines()
    assert r"### &lt;b&gt;\$x^\$ \| \[a\](b) \# 分" in lines and "### my_log" in lines


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parts": "table9"}, "Unknown part"),
        ({"backbones": "atk"}, "Unknown backbone"),
        ({"parts": "lambda", "backbones": "pfa"}, "needs a neural backbone"),
        ({"protocol": "all"}, "Unknown protocol"),
        ({"fold": 5}, "fold must be"),
        ({"jobs": 0}, "jobs must be"),
        ({"epochs": 0}, "epochs must be"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(options, message, tmp_path):
    with pytest.raises(ArgumentError, match=message):
        reproduce(LOG, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_other_files_and_small_logs_are_refused(tmp_path, trained):
    (tmp_path / "results.md").write_text("mine")
    for out in (tmp_path, tmp_path / "results.md"):
        with pytest.raises(OutputError):
            reproduce(LOG, out, **QUICK)
    with pytest.raises(DataError, match="log 2: Too few students"):
        reproduce([LOG, LOG[:10]], tmp_path / "out", **QUICK)
    assert not trained and [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
