"""Protocol `pykt` and the split `Given`, checked against the files and the scores of pyKT's own code."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader

import goodfast
from goodfast.splits import Given

pytest.importorskip("pykt", reason="pip install --no-deps pykt-toolkit")
LONGEST = 12  # pyKT's `maxlen`. It is small, so that most histories pass it


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """The folder that pyKT makes of students with 1 to 30 answers, to questions with up to 3 concepts."""
    from pykt.preprocess.split_datasets import main

    rng, lines = np.random.default_rng(0), []
    concepts = ["_".join(map(str, rng.choice(6, rng.integers(1, 4), replace=False))) for _ in range(15)]
    for student in range(60):
        asked = rng.integers(15, size=student % 4 + 1 if student % 2 else rng.integers(5, 30))
        columns = asked, [concepts[question] for question in asked], rng.integers(2, size=len(asked))
        lines += [f"{student},{len(asked)}", *(",".join(map(str, each)) for each in columns), "NA", "NA"]
    folder = tmp_path_factory.mktemp("pykt")
    (folder / "data.txt").write_text("\n".join(lines) + "\n")
    (folder / "config.json").touch()
    main(str(folder), folder / "data.txt", "made_up", folder / "config.json", maxlen=LONGEST)
    return folder


def test_the_scored_answers_are_those_of_pykts_question_level_evaluation(prepared, monkeypatch):
    from pykt.datasets.data_loader import KTDataset
    from pykt.models.dkt import DKT
    from pykt.models.evaluate_model import device, evaluate_question

    # pyKT's loader makes CUDA tensors even where there is no GPU.
    for kind in ("LongTensor", "FloatTensor"):
        monkeypatch.setattr(f"pykt.datasets.data_loader.{kind}", getattr(torch, kind))
    data = KTDataset(
        str(prepared / "test_question_window_sequences.csv"), ["questions", "concepts"], {-1}, qtest=True
    )
    scored = prepared / "scored.tsv"
    evaluate_question(DKT(6, 4).to(device), DataLoader(data, 16), "dkt", ["late_fusion"], str(scored))
    theirs = pd.read_csv(scored, sep="\t", dtype={"questions": str}).sort_values("qidx")
    students = pd.read_csv(prepared / "test.csv", dtype=str)["uid"].to_numpy()[theirs["orirow"]]
    questions = theirs["questions"].str.partition(",")[0]
    theirs = pd.DataFrame({"user_id": students, "question_id": questions, "correct": theirs["late_trues"]})

    split = Given("fold", test=prepared / "test.csv")
    result = goodfast.compare("pfa", prepared / "train_valid.csv", split=split, protocol="pykt", seeds=1)
    assert len(theirs) > 50 and result.runs["fold"].tolist() == [0, 1, 2, 3, 4]
    for _, ours in result.predictions.groupby("fold"):
        in_order = (each.sort_values("user_id", kind="stable")[theirs.columns] for each in (ours, theirs))
        assert next(in_order).to_numpy().tolist() == next(in_order).to_numpy().tolist()


def test_the_protocol_keeps_the_students_that_pykt_keeps(prepared):
    kept = pd.concat(pd.read_csv(prepared / name) for name in ("train_valid.csv", "test.csv"))
    theirs = kept["is_repeat"].str.count("0") - 1
    ours = goodfast.compare("pfa", prepared / "data.txt", protocol="pykt", seeds=1).predictions
    assert len(kept) < 60 and sorted(ours.groupby("user_id").size()) == sorted(theirs)


def test_the_example_puts_good_on_pykts_akt():
    result = runpy.run_path(str(Path(__file__).parents[2] / "examples/good_on_pykt.py"))["result"]
    assert result.runs["plugin"].tolist() == ["none", "good"]
    assert result.table["auc"].between(0.55, 0.9).all()
