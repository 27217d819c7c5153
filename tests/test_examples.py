import re
import runpy
from pathlib import Path

import goodfast

ROOT = Path(__file__).parents[1]


def run(name, capsys, monkeypatch, *arguments):
    monkeypatch.setattr("sys.argv", [name, *arguments])
    names = runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out, names


def figures(pattern, text):
    return [float(figure) for figure in re.findall(pattern + r" (\d\.\d+)", text)]


def test_good_on_your_backbone(capsys, monkeypatch):
    (auc,) = figures("other students:", run("good_on_your_backbone.py", capsys, monkeypatch)[0])
    assert 0.65 < auc < 0.9


def test_your_backbone_in_goodfast(capsys, monkeypatch):
    out, _ = run("your_backbone_in_goodfast.py", capsys, monkeypatch)
    assert "no leak found" in out
    assert [0.55 < auc < 0.9 for auc in figures("AUC", out)] == [True] * 3


def test_from_a_backbone_to_a_paper(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    out, names = run("paper.py", capsys, monkeypatch)
    assert out.count(r"\textbf") == 1 and names["result"].table["auc"].between(0.5, 0.9).all()
    figures = {"comparison", "calibration", "slices-1", "slices-2", "knowledge", "states"}
    assert {file.stem for file in tmp_path.glob("paper/*.png")} == figures
    assert len((ROOT / "examples/paper.py").read_text().splitlines()) < 60


def test_csv_to_recommendations(capsys, monkeypatch):
    out, names = run("csv_to_recommendations.py", capsys, monkeypatch)
    assert len(re.findall(rf"q\d+ +{names['weakest']}", out)) == 3


def test_csv_to_recommendations_on_a_file(capsys, monkeypatch, tmp_path):
    goodfast.simulate(10, 10)[["user_id", "question_id", "correct"]].to_csv(tmp_path / "a.csv", index=False)
    assert (
        "s1 is weakest at q"
        in run("csv_to_recommendations.py", capsys, monkeypatch, str(tmp_path / "a.csv"))[0]
    )


def test_tutoring_loop(capsys, monkeypatch):
    out, names = run("tutoring_loop.py", capsys, monkeypatch)
    before, after = figures("mastery [a-z]+:", out)
    assert after > before and len(names["student"]) == 12


def test_the_manuals_backbone_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"log": goodfast.simulate(12, 8), "__name__": "manual"}
    for block in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/your-backbone.md").read_text("utf-8"), re.S
    ):
        exec(block.replace("epochs=50", "epochs=1, window=8"), names)
    assert names["tracer"].backbone is names["MyBackbone"]
    assert not names["result"] and names["result"].leaks[0].source == "its own answer"
