import importlib
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

import goodfast
from goodfast import KnowledgeTracer, compare, cross_validate
from goodfast.errors import ArgumentError, DataError, OutputError
from goodfast.evaluation.markup import latex_text
from goodfast.evaluation.runs import Run
from goodfast.splits import ByStudent

LOG = goodfast.simulate(40, 20, 15, 3)
QUICK = {"split": ByStudent(2), "seeds": 1, "jobs": 1}


@pytest.fixture(scope="module")
def result():
    return compare(["pfa", "irt", "best_lr"], LOG, split=ByStudent(3), seeds=2)


@pytest.fixture
def made(monkeypatch):
    """The name of the model of each run that is made."""
    names, execute = [], Run.execute
    monkeypatch.setattr(Run, "execute", lambda run, file: names.append(run.name) or execute(run, file))
    return names


def test_the_table_follows_from_the_predictions(result):
    predictions, table = result.predictions, result.table
    assert list(predictions) == [
        "model",
        "seed",
        "fold",
        "row",
        "user_id",
        "question_id",
        "correct",
        "probability",
    ]
    runs = predictions.groupby(["model", "seed", "fold"])[["correct", "probability"]]
    aucs = runs.apply(lambda run: roc_auc_score(run["correct"], run["probability"])).groupby("model").mean()
    assert table["auc"].to_dict() == pytest.approx(aucs.to_dict())
    assert table["gain"][1:].to_dict() == pytest.approx((aucs - aucs["pfa"]).drop("pfa").to_dict())
    assert table.loc["pfa", ["gain", "gain_low", "gain_high", "p_value"]].isna().all()
    assert (table["auc_low"] < table["auc"]).all() and (table["auc"] < table["auc_high"]).all()


def test_every_model_is_scored_on_the_same_answers(result):
    answers = result.predictions.drop(columns="probability").set_index("model")
    assert (answers.loc["pfa"].to_numpy() == answers.loc["irt"].to_numpy()).all()
    assert (result.table["answers"] == goodfast.read_log(LOG).scored.sum()).all()


def test_p_values_are_corrected_for_the_number_of_comparisons(result):
    pairs = (compare(["pfa", other], LOG, split=ByStudent(3), seeds=2) for other in ("irt", "best_lr"))
    smaller, larger = sorted(pair.table["p_value"].iloc[1] for pair in pairs)
    assert sorted(result.table["p_value"][1:]) == pytest.approx([2 * smaller, max(2 * smaller, larger)])


def test_gains_can_be_measured_against_another_model(result):
    assert result.against("irt").table["gain_low"]["pfa"] == -result.table["gain_high"]["irt"]


def test_cross_validate_gives_the_same_figures_in_one_process_or_two():
    row = compare("pfa", LOG, **QUICK).table.loc["pfa"]
    for jobs in (1, 2):
        scores = cross_validate(KnowledgeTracer("pfa"), LOG, folds=2, jobs=jobs)
        assert all(scores[key] == pytest.approx(row[key], abs=1e-4) for key in ("auc", "auc_low", "answers"))


def test_several_logs_and_users_names(tmp_path):
    name = "[a]_b & $c$ 100% \\input{x} | <i>\x1b\n--"
    several = compare({name: "pfa", "irt": "irt"}, {"one": LOG, "#2": LOG[:400]}, **QUICK)
    assert several.table.index.names == ["log", "model"] and several.table["gain"].count() == 2
    assert latex_text(name) == (
        r"{[}a]\_b \& \$c\$ 100\% \textbackslash{}input\{x\} \textbar{} \textless{}i\textgreater{}"
        r"\textbackslash{}x1b -{}-"
    )
    assert latex_text("λ=2, Δ≥1") == r"$\lambda$=2, $\Delta$$\geq$1"
    assert several.to_latex().count(latex_text(name)) == 3 and "\n\\#2 & irt & 0." in several.to_latex()
    assert r"| \#2 | \[a\]\_b &amp; \$c\$ 100% \\input{x} \| &lt;i&gt;\\x1b -- | 0." in several.to_markdown()
    several.save(tmp_path / "new")
    assert (tmp_path / "new/comparison.png").read_bytes().startswith(b"\x89PNG")
    assert pd.read_csv(tmp_path / "new/comparison.csv")["auc"].tolist() == pytest.approx(several.table["auc"])


def test_each_model_reads_the_log_with_its_own_options():
    log = LOG.assign(topic=LOG["question_id"], other_marks=1 - LOG["correct"])
    finer = KnowledgeTracer("pfa", columns={"concept_id": "topic"})
    table = compare({"coarse": "pfa", "fine": finer}, log, **QUICK).table
    assert table["auc"]["fine"] == cross_validate(finer, log, folds=2)["auc"] != table["auc"]["coarse"]
    with pytest.raises(DataError, match="as different answers"):
        compare({"a": "pfa", "b": KnowledgeTracer("pfa", columns={"correct": "other_marks"})}, log, **QUICK)


def test_what_any_model_reads_as_a_repeat_is_set_apart_for_all():
    log, coarse = (
        LOG.assign(topic=LOG["concept_id"]),
        KnowledgeTracer("pfa", columns={"question_id": "topic"}),
    )
    repeats = goodfast.read_log(log, columns=coarse.columns).repeat.sum()
    assert repeats > goodfast.read_log(log).repeat.sum()
    assert (compare({"fine": "pfa", "coarse": coarse}, log, **QUICK).table["repeats"] == repeats).all()


def test_only_missing_runs_are_made(tmp_path, made):
    first = compare("pfa", LOG, out=tmp_path, **QUICK)
    again = compare({"renamed": "pfa", "irt": "irt"}, LOG, out=tmp_path, **QUICK)
    assert made == ["pfa", "pfa", "irt", "irt"] and again.table.loc["renamed"].equals(first.table.loc["pfa"])
    flipped = LOG.assign(correct=LOG["correct"] ^ (LOG.index == 30))
    changes = {"split": ByStudent(2, seed=1)}, {"seeds": [7]}, {"steps_ahead": 2}, {"protocol": "pykt"}
    for log, change in [(flipped, {}), *((LOG, change) for change in changes)]:
        made.clear()
        compare("pfa", log, out=tmp_path, fold=0, **QUICK | change)
        assert made == ["pfa"]


def test_an_edited_backbone_is_trained_again(tmp_path, monkeypatch, made):
    source = (
        "from torch import nn\n"
        "class Mine(nn.Module):\n"
        "    def __init__(self, sizes):\n"
        "        super().__init__()\n"
        "        self.question = nn.Embedding(sizes.questions, 4)\n"
        "    def forward(self, batch):\n"
        "        return self.question(batch.question)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    for text, runs_so_far in ((source, 1), (source, 1), (source.replace("4", "16"), 2)):
        (tmp_path / "edited_model.py").write_text(text)
        sys.modules.pop("edited_model", None)
        importlib.invalidate_caches()
        tracer = KnowledgeTracer("edited_model:Mine", epochs=1, window=4, progress=False)
        compare(tracer, LOG[:200], out=tmp_path / "out", fold=0, **QUICK)
        assert len(made) == runs_so_far


SETTINGS = {"scale": 1.0, "weight": 0.0, "detach": False}
WARM_UP = 1000


class Configured(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.question, self.gain = nn.Embedding(sizes.questions, 4), nn.Parameter(torch.zeros(4))

    def forward(self, batch):
        asked = self.question(batch.question)
        extra = self.gain * SETTINGS["scale"] * (asked.detach() if SETTINGS["detach"] else asked)
        return asked + extra, SETTINGS["weight"] * asked.square().mean() * (WARM_UP > 0)


def test_a_run_is_reused_only_while_the_backbone_computes_the_same(tmp_path, monkeypatch, caplog):
    def reused():
        tracer = KnowledgeTracer(Configured, epochs=1, window=4, progress=False)
        return compare(tracer, LOG[:200], out=tmp_path, fold=0, **QUICK).runs["reused"].item()

    assert not reused() and "Reusing" not in caplog.text
    assert reused() and "Reusing 1 of 1 runs" in caplog.text
    for name, value in {"scale": 2.0, "weight": 1e-4, "detach": True}.items():
        monkeypatch.setitem(SETTINGS, name, value)
        assert not reused()
    monkeypatch.setitem(globals(), "WARM_UP", 2000)
    assert not reused() and reused()


def test_a_fold_whose_answers_are_all_alike_does_not_hide_the_others():
    log = LOG.assign(fold=LOG["user_id"].factorize()[0] % 3)
    log.loc[log["fold"] == 2, "correct"] = 1
    result = compare("pfa", log, split=goodfast.splits.Given("fold"), seeds=1)
    assert np.isnan(result.runs["auc"][2])
    assert result.table["auc"]["pfa"] == pytest.approx(result.runs["auc"][:2].mean())


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (["pfa", "atk"], {}, "Unknown backbone"),
        ("akt+god", {}, "Unknown plug-in"),
        (["pfa", KnowledgeTracer("pfa", seed=1)], {}, "Two models are called 'pfa'"),
        (LOG, {}, "They come before the log"),
        ([], {}, "The models to compare are"),
        ("pfa", {"split": 5}, "split must be"),
        ("pfa", {"seeds": 0}, "seeds must be"),
        ("pfa", {"seeds": [1, 1]}, "different seeds"),
        ("pfa", {"train_share": [0.5, 2]}, "train_share takes"),
        ("pfa", {"trained_on": "none"}, "needs one"),
        (["pfa", KnowledgeTracer("irt", validation_share=0.2)], {}, "the same answers"),
        ("pfa", {"fold": 5}, "from 0 to 4"),
        ("pfa", {"protocol": "pyKT"}, "Did you mean 'pykt'"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(models, options, message, tmp_path):
    with pytest.raises(ArgumentError, match=message):
        compare(models, LOG, out=tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_a_folder_of_other_files_is_left_alone(tmp_path, result):
    (tmp_path / "comparison.md").write_text("mine")
    for write in (lambda: compare("pfa", LOG, out=tmp_path), lambda: result.save(tmp_path)):
        with pytest.raises(OutputError, match="holds other files"):
            write()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
