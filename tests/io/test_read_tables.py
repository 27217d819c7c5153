import gzip
import json
import zipfile
from dataclasses import asdict, fields

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from goodfast.errors import ArgumentError, DataError
from goodfast.io import files
from goodfast.io.formats import EVENT_FORMATS, TABLE_FORMATS, lines
from goodfast.io.options import FORMATS, ReadOptions
from goodfast.io.read import read_log
from goodfast.io.summary import reading_notes, summarise
from tests.io.logs import answers, one_student, read_rows, save

HEADER = "user_id,question_id,correct,concept_id\n"
CLEAN = HEADER + "b,q1,1,add\na,q2,0,\nb,q2,0,sub\n"
EXPECTED = [("a", "q2", "", 0), ("b", "q1", "add", 1), ("b", "q2", "sub", 0)]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " ", " , ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n,,,\n", "\n  \n", ",\n")),
        "Student answers, correct or not\n\n" + CLEAN,
        '"A title\nof two lines"\n' + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("0,\n", "0\n"),
        "Title\n\n" + CLEAN.replace("0,\n", "0\n"),
        CLEAN + " ",
        CLEAN.replace("add\n", "add,,\n"),
        CLEAN.replace(HEADER, "Student,ITEM ID,is_correct,Skill\n"),
        CLEAN.replace(",1,", ",TRUE,").replace(",0,", ",no,"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    log = read_log(save(tmp_path, text))
    assert answers(log) == EXPECTED
    assert log.answer_of_row.tolist() == [1, 0, 2]
    assert log.skipped == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("\n \n", "empty"),
        (HEADER, "no rows"),
        (HEADER.strip(), "no rows"),
        (HEADER + ",,,\n", "no rows"),
        ("who,question_id,correct\na,q,1\n", "'who'.*--columns user_id="),
        ("who,what,ok\na,q,correct\n", "columns are: 'who', 'what', 'ok'"),
        ("user_id,correct\na,1\n", "question_id.*concept_id"),
        ("user_id,student_id,item,correct\na,b,q,1\n", "'user_id' and 'student_id'.*--columns"),
        ("user_id,item,correct,correct\na,q,1,0\n", "2 columns are called 'correct'"),
        ("Title\n" + CLEAN + "\nc,q1,maybe,add\n", "'maybe' in row 7"),
        (CLEAN + "c,q1,0.5,add\n", "'0.5' in row 5.*--pass-mark"),
        (CLEAN + "c,q1,-1,add\n", "'-1' in row 5"),
        (CLEAN + "c,q1,1,add,sub\n", "Row 5 has 5 cells"),
        (CLEAN + 'c,"q1,1,add\nd,q1,1,add\n', "Row 5 opens a quote"),
        (CLEAN + 'c,q1,1,"add\nd,q1,1,add\n', "Row 5 opens a quote"),
        ('user,item,correct,remark\na,q,1,"so\nb,q,0,fine\n', "Row 2 opens a quote"),
        (HEADER + ",q1,1,add\n", "1 had no student"),
        (HEADER + "a,q,1," + ";".join(map(str, range(65))), "limit of 64 concepts"),
        pytest.param(HEADER + "a" * 100_001 + ",q,1,c\n", "limit of 100,000", id="long id"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read_log(save(tmp_path, text))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_asked_for_and_then_read(tmp_path, encoding):
    path = save(tmp_path, HEADER + "Zoë,q,1,c\nZoë,r,0\n", encoding=encoding)
    with pytest.raises(DataError, match="--encoding"):
        read_log(path)
    assert answers(read_log(path, encoding=encoding)) == [("Zoë", "q", "c", 1), ("Zoë", "r", "", 0)]


@pytest.mark.parametrize(
    "name", ["x.csv.gz", "x.csv.xz", "x.zip", "x.parquet", "x.xlsx", "x.jsonl", "x.feather"]
)
def test_a_damaged_file_is_a_data_error(tmp_path, name):
    with pytest.raises(DataError, match=name):
        read_log(save(tmp_path, CLEAN, name))


def test_a_download_that_was_cut_short_is_refused(tmp_path):
    rows = "".join(f"s{i},q{i},1,c\n" for i in range(50_000))
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress((HEADER + rows).encode())[:-2000])
    with pytest.raises(DataError, match="cannot be read"):
        read_log(tmp_path / "log.csv.gz")


def test_a_folder_is_one_log_and_an_archive_holds_one_file(tmp_path):
    with pytest.raises(DataError, match="no such file"):
        read_log(tmp_path / "absent.csv")
    with pytest.raises(DataError, match="holds no log"):
        read_log(tmp_path)
    save(tmp_path, CLEAN)
    assert answers(read_log(tmp_path)) == EXPECTED
    save(tmp_path, CLEAN, "other.csv")
    assert len(read_log(tmp_path)) == 2 * len(EXPECTED)
    with zipfile.ZipFile(tmp_path / "both.zip", "w") as archive:
        archive.writestr("a.csv", CLEAN)
        archive.writestr("b.csv", CLEAN)
    with pytest.raises(DataError, match="holds 2 files"):
        read_log(tmp_path / "both.zip")


def test_a_folder_of_parquet_parts_is_one_table_in_the_order_of_their_numbers(tmp_path):
    frame = one_student(concept_id=["x", "y", "z"])
    frame[:2].to_parquet(tmp_path / "part-2.parquet")
    frame[2:].to_parquet(tmp_path / "part-10.parquet")
    save(tmp_path, "", "_SUCCESS")
    assert answers(read_log(tmp_path)) == answers(read_log(frame))
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(DataError, match="Delta Lake"):
        read_log(tmp_path)


@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_files_and_streams_of_views(tmp_path, writer):
    texts = {
        "user_id": ["a", None],
        "correct": ["true"] * 2,
        "timestamp": ["2024-01-31"] * 2,
        "log_id": [*"xy"],
    }
    columns = {name: pa.array(cells, pa.string_view()) for name, cells in texts.items()}
    columns["question_id"] = pa.DictionaryArray.from_arrays(pa.array([0, 0], pa.uint32()), columns["log_id"])
    table = pa.table(columns | {"concept_id": pa.array([["b", "c"]] * 2, pa.large_list(pa.string_view()))})
    with writer(tmp_path / "log.arrow", table.schema) as file:
        file.write(table)
    for source in (tmp_path / "log.arrow", table.to_reader()):
        assert answers(read_log(source)) == [("a", "x", "b+c", 1)]


@pytest.mark.parametrize(
    "start", [b"\x89PNG\r\n\x1a\n\0\0\0\r", b"PK\x03\x04\x14\0", b"PAR1\x15\x04", b"%PDF-1.4\n"]
)
def test_a_binary_file_s_bytes_are_not_shown(tmp_path, start):
    (tmp_path / "log.csv").write_bytes(start + np.random.default_rng(0).bytes(5000))
    with pytest.raises(DataError, match=r"This is not text\. If"):
        read_log(tmp_path / "log.csv")


def test_a_path_leads_into_a_column_of_json(tmp_path):
    frame = one_student(data=[{"ok": True}, {"ok": False}, {}]).drop(columns="correct")
    frame.assign(data=frame["data"].map(json.dumps)).to_csv(tmp_path / "log.csv", index=False)
    for source in (frame, tmp_path / "log.csv"):
        log = read_log(source, columns="correct=data.ok")
        assert log.correct.tolist() == read_log(source, schema=log.schema).correct.tolist() == [1, 0, -1]


def test_the_sheet_is_found_or_asked_for(tmp_path):
    def workbook(**sheets):
        with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
            for name, frame in sheets.items():
                frame.to_excel(book, sheet_name=name, index=False, startrow=2)
        return tmp_path / "log.xlsx"

    spring, autumn = one_student(correct=[1, 0]), one_student(correct=[0])
    assert len(read_log(workbook(about=pd.DataFrame({"student": ["a"]}), spring=spring))) == 2
    path = workbook(spring=spring, autumn=autumn)
    with pytest.raises(DataError, match=r"'spring' and 'autumn'.*--sheet"):
        read_log(path)
    assert len(read_log(path, sheet="autumn")) == 1
    with pytest.raises(DataError, match="no sheet 'winter'"):
        read_log(path, sheet="winter")
    with pytest.raises(DataError, match="'maybe' in row 5"):
        read_log(workbook(log=one_student(correct=[1, "maybe"])))


def test_json_keeps_long_ids_lists_and_late_keys(tmp_path):
    records = [{"user": 10**20 + 1, "item": 7.0, "correct": True}]
    records.append({"user": "b", "item": "7", "correct": 0, "skills": ["x;y", 3]})
    expected = [("100000000000000000001", "7", "", 1), ("b", "7", "3+x;y", 0)]
    lines = "\n".join(map(json.dumps, records))
    assert answers(read_log(save(tmp_path, lines, "a.jsonl"))) == expected
    assert answers(read_log(save(tmp_path, json.dumps(records, indent=2), "a.json"))) == expected
    with pytest.raises(DataError, match="at line 4"):
        read_log(save(tmp_path, lines + "\n\n{oops\n", "a.jsonl"))


@pytest.mark.parametrize("columns", [{"user_id": "Élève", "correct": "OK"}, "user_id=Élève, correct=ok"])
def test_columns_can_be_named(tmp_path, columns):
    path = save(tmp_path, "Classe 3\nÉlève;student;item;ok\na;x;q;1\n")
    assert answers(read_log(path, columns=columns)) == [("a", "q", "", 1)]


def test_an_id_column_beats_a_name_and_an_empty_mapping_ignores_one():
    table = ("student_id,student_name,item,skill_id,skill_name,correct", "1,Ann,q,5,Adding,1")
    assert answers(read_rows(*table)) == [("1", "q", "5", 1)]
    assert answers(read_rows(*table, columns={"concept_id": ""})) == [("1", "q", "", 1)]
    with pytest.raises(DataError, match="Did you mean 'skill_name'"):
        read_rows(*table, columns={"concept_id": "skil_name"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "assist209"}, "Did you mean 'assist2009'"),
        ({"merged": False}, "Did you mean 'merge'"),
        ({"columns": {"pupil": "user_id"}}, "user_id=pupil"),
        ({"columns": "pupil"}, "must look like"),
        ({"encoding": "klingon"}, "Unknown encoding"),
        ({"timestamps": "begin"}, "start, end"),
        ({"pass_mark": "half"}, "must be a number"),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(ArgumentError, match=message):
        read_log(one_student(correct=[1]), **options)


def test_options_survive_json_and_list_every_reader():
    options = ReadOptions(columns="user_id=pupil", pass_mark=0.5, encoding="latin1")
    assert ReadOptions.of(json.loads(json.dumps(asdict(options)))) == options
    assert all(option.metadata["help"] for option in fields(options))
    assert set(FORMATS) == {*TABLE_FORMATS, *EVENT_FORMATS, *lines.ORDERS, "lines", "ednet", "spanish"}


def test_frames_are_left_alone_and_a_log_passes_through():
    frame = one_student(correct=[1, 0]).set_index("user_id")
    before = frame.copy()
    log = read_log(frame)
    assert answers(log) == [("a", "q0", "", 1), ("a", "q1", "", 0)]
    pd.testing.assert_frame_equal(frame, before)
    assert read_log(log) is log
    with pytest.raises(DataError, match="no rows"):
        read_log(frame[:0])
    with pytest.raises(ArgumentError, match="path or a DataFrame"):
        read_log(7)


def test_every_row_is_accounted_for(tmp_path):
    text = CLEAN + "b,q2,0,mul\n,q1,1,add\nTotal,,12,\n\n" + HEADER + "a,q3,,add\n"
    log = read_log(save(tmp_path, text), repeats="concepts")
    summary = json.loads(json.dumps(summarise(log)))
    assert summary["skipped"] == {"had no student": 1, "had no question": 1, "repeated the header": 1}
    assert (summary["rows"], summary["answers"], summary["unanswered"]) == (8, 3, 1)
    assert (summary["students"], summary["questions"], summary["concepts"]) == (2, 3, 3)
    assert summary["correct_rate"] == pytest.approx(1 / 3)
    assert log.answer_of_row.tolist() == [2, 0, 3, 3, -1, -1, -1, 1]
    notes = " ".join(reading_notes(log))
    for words in (
        "Merged 1 row",
        "Skipped 1 row that had no student",
        "1 row had no answer",
    ):
        assert words in notes
    assert reading_notes(read_log(save(tmp_path, CLEAN))) == []


def test_an_empty_row_of_a_frame_keeps_its_place():
    log = read_log(one_student(correct=[1, 0]).reindex([0, 9, 1]))
    assert log.answer_of_row.tolist() == [0, -1, 1]


def test_one_student_may_have_100_000_answers():
    log = read_log(one_student(timestamp=1_700_000_000 - np.arange(100_000)))
    assert log.offsets.tolist() == [0, 100_000]
    assert log.answer_of_row.tolist() == list(range(100_000))[::-1]


@pytest.mark.parametrize(
    "late", [10**20 + 1, 2**53 + 1, 1.5, "007", True, None, [10**20 + 1, 2], "2024-01-31", {"a": 1}], ids=str
)
@pytest.mark.parametrize("early", [7, [1]], ids=str)
def test_json_lines_read_as_one_array_does_whatever_type_comes_late(tmp_path, monkeypatch, early, late):
    monkeypatch.setattr(files, "PIECE_CHARACTERS", 400)
    records = [{"user_id": 1, "question_id": n, "skill": early, "correct": n % 2} for n in range(30)]
    for place in (5, 29):
        records[place] |= {"skill": late, "elapsed_ms": 900}
    lines = read_log(save(tmp_path, "\n".join(map(json.dumps, records)), "a.jsonl"))
    array = read_log(save(tmp_path, json.dumps(records), "a.json"))
    assert answers(lines) == answers(array)
    np.testing.assert_array_equal(lines.elapsed_ms, array.elapsed_ms)


def test_json_lines_name_a_bad_line_in_a_later_block(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PIECE_CHARACTERS", 400)
    line = json.dumps({"user_id": 1, "question_id": 2, "correct": 1}) + "\n"
    with pytest.raises(DataError, match="line 32"):
        read_log(save(tmp_path, line * 30 + "\n{oops\n" + line, "a.jsonl"))
