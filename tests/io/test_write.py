import csv

import numpy as np
import pandas as pd
import pytest

from goodfast.errors import OutputError
from goodfast.io.read import read_log
from goodfast.io.write import atomic_output, prediction_table, write_table
from tests.io.logs import read_rows, save

FRAME = pd.DataFrame({"id": ["007", 'a,"b"\nc', "学生"], "probability": [0.25, np.nan, -1.0]})


def test_predictions_have_a_row_for_each_row_of_the_log(tmp_path):
    rows = ["b,q,x,1", "007,,x,0", "b,q,y,1", ",r,x,oops", "a,r,x,"]
    log = read_rows("user_id,question_id,concept_id,correct", *rows, repeats="concepts")
    write_table(prediction_table(log, np.array([0.25, 0.75], np.float32)), tmp_path / "out.csv")
    expected = [
        "user_id,question_id,correct,probability",
        "b,q,1,0.75",
        "007,,0,",
        "b,q,1,0.75",
        ",r,,",
        "a,r,,0.25",
    ]
    assert (tmp_path / "out.csv").read_text().splitlines() == expected


def test_skipped_rows_may_outnumber_what_a_question_s_code_holds():
    frame = pd.DataFrame({"user_id": "a", "question_id": ["q"] + [None] * 33_000, "correct": 1})
    table = prediction_table(read_log(frame), np.array([0.5]))
    assert (len(table), table["question_id"].count()) == (33_001, 1)


@pytest.mark.parametrize("name", ["out.csv", "new/out.csv.gz", "out.tsv", "out.parquet"])
def test_tables_read_back_exactly(tmp_path, name):
    write_table(FRAME, tmp_path / name)
    if name.endswith("parquet"):
        back = pd.read_parquet(tmp_path / name)
    else:
        back = pd.read_csv(tmp_path / name, sep="\t" if "tsv" in name else ",", dtype={"id": str})
    pd.testing.assert_frame_equal(back, FRAME)


def test_text_does_not_run_as_a_formula(tmp_path):
    formulas, harmless = (
        ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", '=A("x",1)'],
        ["-3", "-0.5", "a=1", "a;=1"],
    )
    frame = pd.DataFrame({"=id": formulas + harmless})
    write_table(frame.astype("category"), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        assert [row[0] for row in csv.reader(file)] == ["'" + text for text in ["=id", *formulas]] + harmless
    write_table(frame, tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), frame)


def test_an_input_is_never_written_over(tmp_path):
    log = save(tmp_path, "user,item,correct\na,q,1\n", "data/log.csv")
    (tmp_path / "link.csv").symlink_to(log)
    cases = [(log, log), (tmp_path / "link.csv", log), (tmp_path / "data/../data/log.csv", str(log))]
    for path, source in [*cases, (log.parent / "new/out.csv", log.parent)]:
        with pytest.raises(OutputError, match="would change the input"):
            write_table(FRAME, path, inputs=[FRAME, [source]])
    write_table(FRAME, log.with_name("out.csv"), inputs=[log])
    assert len(read_log(log)) == 1


@pytest.mark.parametrize("name", ["folder", "file/out.csv", "out.xlsx"])
def test_an_impossible_path_is_an_output_error(tmp_path, name):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match="Cannot write"):
        write_table(FRAME, tmp_path / name)


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space left"), OutputError)],
)
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, failure, raised):
    path = save(tmp_path, "old")
    with pytest.raises(raised), atomic_output(path) as temporary:
        temporary.write_text("half")
        raise failure
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("log.csv", "old")]
