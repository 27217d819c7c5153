"""A table written in any supported form reads back as the same answers."""

import json
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from goodfast.io.read import read_log
from goodfast.io.write import prediction_table
from tests.io.logs import answers, save

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=12, phases=[Phase.generate])

ids = st.sampled_from(
    ["007", "7", "1e5", "NA", "a_b", "12345678901234567891", "-1", "x, y", '5"', "学生"]
) | st.text(st.characters(categories=["L", "N"]), min_size=1, max_size=4)
concept_sets = st.sets(st.sampled_from(["add", "long_division", "007", "NA", "é"]), max_size=3).map(sorted)
# Student, question, concepts, correct. Few students, so that histories are longer than one answer.
tables = st.lists(ids, min_size=1, max_size=3).flatmap(
    lambda students: st.lists(
        st.tuples(st.sampled_from(students), ids, concept_sets, st.sampled_from([0, 1, -1])),
        min_size=1,
        max_size=12,
    )
)
NAMES = [
    ["user_id", "question_id", "concept_id", "correct", "timestamp"],
    ["Student", "ITEM_ID", "Skill", "Is Correct", "answeredAt"],
]
WORDS = [(0, 1, None), (0.0, 1.0, None), (False, True, None), ("no", "YES", "")]
CLOCKS = [
    lambda s: s,
    lambda s: s * 1000,
    lambda s: datetime.fromtimestamp(s, UTC).isoformat(),
    lambda s: datetime.fromtimestamp(s, UTC).strftime("%d.%m.%Y %H:%M:%S"),
]
START = 1_700_000_001


def expected(table):
    return sorted(((s, q, "+".join(c), r) for s, q, c, r in table), key=lambda answer: answer[0])


def as_frame(table, names=NAMES[0], words=WORDS[0], clock=CLOCKS[0]):
    rows = [(s, q, ";".join(c), words[r], clock(START + 60 * i)) for i, (s, q, c, r) in enumerate(table)]
    return pd.DataFrame(rows, columns=names, dtype=object)


def written(frame, path, draw):
    if ".jsonl" in path.name:
        return save(path.parent, "\n".join(map(json.dumps, frame.to_dict("records"))), path.name)
    if path.suffix == ".xlsx":
        frame.to_excel(path, index=False, startrow=draw(st.integers(0, 2)))
    elif path.suffix in (".parquet", ".feather"):
        getattr(frame.reset_index(drop=True), f"to_{path.suffix[1:]}")(path)
    else:
        frame.to_csv(
            path,
            index=draw(st.booleans()),
            sep=draw(st.sampled_from(",;\t|")),
            lineterminator=draw(st.sampled_from(["\n", "\r\n"])),
            encoding=draw(st.sampled_from(["utf-8", "utf-8-sig"])),
            quoting=draw(st.sampled_from([0, 1])),
        )
    return path


@pytest.mark.parametrize(
    "suffix", [None, "csv", "csv.gz", "tsv.bz2", "csv.xz", "csv.zip", "parquet", "feather", "xlsx", "jsonl"]
)
@seeded
@given(table=tables, data=st.data())
def test_any_form_reads_back_the_same(tmp_path_factory, suffix, table, data):
    frame = as_frame(table, *(data.draw(st.sampled_from(ways)) for ways in (NAMES, WORDS, CLOCKS)))
    order = data.draw(st.permutations(range(len(table))))
    source = frame.iloc[order][data.draw(st.permutations(frame.columns.tolist()))]
    if suffix:
        source = written(source, tmp_path_factory.getbasetemp() / f"property.{suffix}", data.draw)
    log = read_log(source)
    assert answers(log) == expected(table)
    assert log.timestamp[log.answer_of_row].tolist() == [(START + 60 * i) * 1000 for i in order]
    shown = prediction_table(log, np.zeros(len(log)))
    assert shown[["user_id", "question_id"]].to_numpy().tolist() == [list(table[i][:2]) for i in order]


@seeded
@given(table=tables.filter(lambda table: len(table) > 1), data=st.data())
def test_rows_per_concept_and_duplicates_merge_back(table, data):
    frame = as_frame(table).assign(concept_id=[concepts for _, _, concepts, _ in table]).explode("concept_id")
    extra = data.draw(st.lists(st.integers(0, len(frame) - 1), max_size=4))
    rows = frame.iloc[data.draw(st.permutations([*range(len(frame)), *extra]))]
    log = read_log(rows, repeats="concepts")
    assert answers(log) == expected(table)
    assert sum(log.merged.values()) == len(rows) - len(table)
