import pytest

from goodfast.errors import DataError
from goodfast.io.read import read_log
from goodfast.io.summary import reading_notes, summarise
from tests.io.logs import answers, save, time_ms

ASSIST2009 = """order_id,user_id,problem_id,correct,ms_first_response,skill_id,skill_name,answer_text
100,7,31,1,900,1,Adding,½
99,7,30,0,800,,,
100,7,31,1,900,13,Halving,½
100,7,31,1,900,13,Halving,½
"""
ASSIST2012 = """\
"problem_log_id","skill","problem_id","user_id","start_time","end_time",\
"correct","actions","ms_first_response","skill_id"
2,"Adding",31,7,"2012-09-28 15:11:36.856","2012-09-28 15:12:00",0.75,"--- \n- - start\n",900,5
1,"",30,7,"2012-09-28 15:11:27","2012-09-28 15:11:30",1,"- - answer\n  - 3, 4\n",800,
"""
ASSIST2017 = """studentId,action_num,skill,problemId,startTime,endTime,timeTaken,correct,hint,attemptCount
8,1,area,30,1096484155,1096484157,1.5,0,1,1
8,2,area,30,1096484157,1096484160,3,1,0,2
8,3,noskill,31,1096484160,1096484164,4,1,0,1
"""
KDD = """\
Row|Anon Student Id|Problem Name|Step Name|First Transaction Time|\
Step Duration (sec)|Correct First Attempt|KC(Default)
1|s|P1|x, y|2005-10-05 12:45:46.0|15|1|[Rule: a; b]~~Find X, slope
2|s|P2|x, y|2005-10-05 12:40:00.0||0|
""".replace("|", "\t")
DISKT = "user_id\titem_id\ttimestamp\tcorrect\tskill_id\n" + "0\t3\t0\t1.0\t2\n" * 2
PYKT_TIMED = "s,1\nNA\n5\n0\n1700000000000\n900\nt,1\nNA\n5\n1\nNA\nNA\n"
PYKT_SEQUENCES = """fold,uid,questions,concepts,responses,selectmasks,is_repeat
0,5,"1,2,3","7,8,7","1,0,1","1,1,1","0,0,0"
0,5,"3,3,-1","9,9,-1","1,1,-1","1,1,-1","1,0,-1"
"""
PYKT_WINDOWS = 'fold,uid,concepts,responses,selectmasks\n-1,5,"7,8","1,0","1,1"\n-1,5,"8,9","0,1","-1,1"\n'

SAMPLES = [
    ("assist2009", ASSIST2009, [("7", "30", "", 0), ("7", "31", "1+13", 1)]),
    ("assist2012", ASSIST2012, [("7", "30", "", 1), ("7", "31", "5", 0)]),
    ("assist2017", ASSIST2017, [("8", "30", "area", 0), ("8", "31", "", 1)]),
    ("kddcup2010", KDD, [("s", "P2::x, y", "", 0), ("s", "P1::x, y", "Find X, slope+[Rule: a; b]", 1)]),
    ("diskt", DISKT, [("0", "3", "2", 1)] * 2),
    ("spanish", "2 1 0\n2 0 1\n", [("2", "1", "", 0), ("2", "0", "", 1)]),
    ("3-line", "2\n5,6,\n0,1,\n1\n5,\n1,\n", [("0", "5", "5", 0), ("0", "6", "6", 1), ("1", "5", "5", 1)]),
    ("3-line", "1\n5\n1\n", [("0", "5", "5", 1)]),
    (
        "4-line",
        "0,7\n1,2\n5,6\n1,1\n1,9\n3\n5\n0\n",
        [("7", "1", "5", 1), ("7", "2", "6", 1), ("9", "3", "5", 0)],
    ),
    ("pykt-text", "14,2\n1,2\n5_6,7\n0,1\nNA\nNA\n", [("14", "1", "5+6", 0), ("14", "2", "7", 1)]),
    ("pykt-text", "(7,),2\n1,2\na; b,c_d\n0,1\nNA\nNA\n", [("7", "1", "a; b", 0), ("7", "2", "c+d", 1)]),
    ("pykt-text", "('s',),1\n1\n5\n0\nNA\nNA\n", [("s", "1", "5", 0)]),
    ("pykt-text", PYKT_TIMED, [("s", "5", "5", 0), ("t", "5", "5", 1)]),
    (
        "pykt-csv",
        PYKT_SEQUENCES,
        [("5", "1", "7", 1), ("5", "2", "8", 0), ("5", "3", "7+9", 1), ("5", "3", "9", 1)],
    ),
    ("pykt-csv", PYKT_WINDOWS, [("5", "7", "7", 1), ("5", "8", "8", 0), ("5", "9", "9", 1)]),
]


@pytest.mark.parametrize(("format", "text", "expected"), SAMPLES, ids=[sample[0] for sample in SAMPLES])
def test_a_format_is_recognised_and_read(tmp_path, format, text, expected):
    log = read_log(save(tmp_path, text))
    assert (log.format, answers(log)) == (format, expected)
    resaved = save(tmp_path, "\ufeff" + text.replace("\n", "\r\n") + "\r\n")
    assert answers(read_log(resaved)) == answers(read_log(resaved, format=format)) == expected


def test_the_publishers_latin_1_bytes_need_no_option(tmp_path):
    assert len(read_log(save(tmp_path, ASSIST2009, encoding="latin-1"))) == 2


def test_format_overrides_recognition(tmp_path):
    with pytest.raises(DataError, match="could each hold the time"):
        read_log(save(tmp_path, ASSIST2012), format="table")


def test_a_start_time_is_trusted_only_in_the_formats_own_column(tmp_path):
    path = save(tmp_path, ASSIST2012)
    log = read_log(path)
    assert log.timestamps_mark_start
    assert log.timestamp[1] == time_ms("2012-09-28 15:11:36.856")
    assert not read_log(path, columns={"timestamp": "end_time"}).timestamps_mark_start
    assert not read_log(path, timestamps="end").timestamps_mark_start


def test_assist2017_reports_retries_and_reads_seconds(tmp_path):
    log = read_log(save(tmp_path, ASSIST2017))
    assert log.skipped == {"came after the first attempt at a problem": 1}
    assert log.elapsed_ms.tolist() == [1500, 4000]


def test_assist2017_can_be_read_as_pykt_reads_it(tmp_path):
    log = read_log(save(tmp_path, ASSIST2017), format="assist2017-actions")
    assert answers(log) == [("8", "30", "area", 0), ("8", "30", "area", 1), ("8", "31", "noskill", 1)]


def test_kdd_asks_which_of_several_concept_models(tmp_path):
    header, *rows = KDD.replace("KC(Default)", "KC(SubSkills)").splitlines()
    path = save(tmp_path, "\n".join([header + "\tKC(Rules)", *(row + "\tr" for row in rows)]))
    with pytest.raises(DataError, match="--columns"):
        read_log(path)
    assert read_log(path, columns={"concept_id": "KC(Rules)"}).concepts.tolist() == ["r"]


def test_spanish_takes_concepts_from_the_file_beside_it(tmp_path):
    path = save(tmp_path, "2 1 0\n2 0 1\n", "spanish_dataset.txt")
    assert "spanish_expert_labels.txt" in reading_notes(read_log(path))[0]
    save(tmp_path, "4\n9\n", "spanish_expert_labels.txt")
    assert answers(read_log(path)) == answers(read_log(tmp_path)) == [("2", "1", "9", 0), ("2", "0", "4", 1)]
    save(tmp_path, "4\n", "spanish_expert_labels.txt")
    with pytest.raises(DataError, match="'1' in line 1, which has no line"):
        read_log(path)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("2\n5,6\n", "cut short"),
        ("3\n5,6\n0,1\n", "line 4.* has 2 answers"),
        ("2\n5\n0,1\n", "line 5"),
        ("1\n5\n7\n", "line 6"),
    ],
)
def test_a_broken_block_is_named_with_its_line(tmp_path, rest, message):
    with pytest.raises(DataError, match=message):
        read_log(save(tmp_path, "2\n5,6\n1,0\n" + rest))


def test_a_line_may_hold_100_000_answers(tmp_path):
    text = "100000\n" + "123," * 100_000 + "\n" + "1," * 100_000
    assert len(read_log(save(tmp_path, text))) == 100_000


def test_ednet_marks_answers_against_the_key(tmp_path):
    header = "timestamp,solving_id,question_id,user_answer,elapsed_time\n"
    save(tmp_path, header + "1565096190868,1,q1,b,38000\n1565096221062,2,q2,a,24000\n", "KT1/u1.csv")
    save(tmp_path, "\ufeff" + header + "1565096190868,1,q1,,0\r\n1565096190869,2,q9,a,0", "KT1/u20.csv")
    save(tmp_path, header, "KT1/u3.csv")
    with pytest.raises(DataError, match=r"questions\.csv"):
        read_log(tmp_path)
    save(tmp_path, "question_id,correct_answer,tags\nq1,b,5;2;5\nq2,c,-1\n", "contents/questions.csv")
    expected = [("u1", "q1", "2+5", 1), ("u1", "q2", "", 0), ("u20", "q1", "2+5", -1)]
    log = read_log(tmp_path)
    assert (log.format, answers(log), sum(log.skipped.values())) == ("ednet", expected, 1)
    assert answers(read_log(tmp_path / "KT1")) == expected
    assert answers(read_log(tmp_path / "KT1/u1.csv")) == expected[:2]


@pytest.mark.parametrize(
    ("path", "format", "students", "rows", "answered"),
    [
        ("assist2009/skill_builder_data.csv", "assist2009", 15, 1887, 1548),
        ("assist2017", "assist2017", 30, 704, 257),
        ("ednet_kt1", "ednet", 10, 2389, 2255),
        ("kddcup2010/algebra_2005_2006_master.txt", "kddcup2010", 113, 1500, 1500),
        ("kddcup2010/algebra_2005_2006_test.txt", "kddcup2010", 11, 100, 0),
        ("dkt_3line/builder_test.csv", "3-line", 100, 5782, 5782),
        ("dkt_3line/assist2009_updated_test.csv", "3-line", 100, 32_362, 32_362),
        ("akt_4line", "4-line", 100, 8206, 8206),
        ("pykt/assist2015/train_valid.csv", "pykt-csv", 200, 6523, 6523),
    ],
)
def test_published_samples(real_data, path, format, students, rows, answered):
    summary = summarise(read_log(real_data / "raw" / path))
    assert [summary[key] for key in ("format", "students", "rows", "answers")] == [
        format,
        students,
        rows,
        answered,
    ]


@pytest.mark.parametrize(
    ("sample", "whole", "shared"),
    [
        ("raw/assist2009/skill_builder_data.csv", "logs/assist2009.csv.gz", 14),
        ("raw/pykt/assist2009/data.txt", "logs/assist2009.csv.gz", 97),
        ("raw/spanish", "logs/spanish_subset.csv.gz", 5),
        ("raw/diskt", "logs/spanish_subset.csv.gz", 5),
        ("raw/pykt/assist2015/test_sequences.csv", "raw/pykt/assist2015/test.csv", 99),
    ],
)
def test_two_layouts_of_the_same_students_agree(real_data, sample, whole, shared):
    logs = read_log(real_data / sample), read_log(real_data / whole)
    both = logs[0].students.intersection(logs[1].students)
    parts = [answers(log.select(log.students.isin(both)[log.student])) for log in logs]
    assert len(both) == shared
    assert [answer for answer in parts[0] if answer[2]] == parts[1]  # the prepared logs drop untagged answers
