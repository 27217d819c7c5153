"""Memory follows what a log really holds."""

import gzip
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from goodfast import KnowledgeTracer, simulate
from goodfast.data import blocks, parsed
from goodfast.errors import DataError
from goodfast.io.read import read_log
from goodfast.io.write import prediction_table
from tests.io.layouts import Layout
from tests.io.logs import answers, save

MEGABYTE = 1 << 20


def peak_bytes(work):
    """The most that Python, NumPy and Arrow hold during `work`."""
    usual = pa.default_memory_pool()
    pa.set_memory_pool(counted := pa.proxy_memory_pool(usual))
    POOLS.append(counted)
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] + counted.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(usual)


POOLS = []  # a pool has to outlive everything that was allocated from it


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("log.csv.gz", "user_id,question_id,correct\n1,1,1\n"),
        ("log.jsonl.gz", '{"user_id": 1, "question_id": 1, "correct": 1}\n'),
    ],
)
def test_empty_lines_take_no_memory(tmp_path, name, text):
    path = tmp_path / name
    path.write_bytes(gzip.compress(text.encode()) + gzip.compress(b"\n" * MEGABYTE) * 250)
    assert answers(read_log(path)) == [("1", "1", "", 1)]
    assert peak_bytes(lambda: read_log(path)) < 50 * MEGABYTE  # a few blocks of the file


def test_a_row_past_the_limit_is_refused_before_it_is_all_read(tmp_path):
    path = tmp_path / "log.csv.gz"
    path.write_bytes(gzip.compress(b"user,item,correct\na,") + gzip.compress(b"x" * MEGABYTE) * 500)

    def refused():
        with pytest.raises(DataError, match="limit of 8 MB"):
            read_log(path)

    assert peak_bytes(refused) < 50 * MEGABYTE


def test_a_quoted_cell_of_many_lines_may_be_nearly_as_long_as_the_limit(tmp_path):
    row = 'a,q{},1,"' + "a line\n" * 900_000 + '"\n'
    log = read_log(save(tmp_path, "user,item,correct,essay\n" + "".join(map(row.format, range(3)))))
    assert len(log) == 3


@pytest.mark.parametrize("backbone", ["das3h", "tally"])
def test_one_answer_with_many_concepts_does_not_pad_the_others(backbone):
    table = simulate(200, 50)
    wide = table.copy()
    wide.loc[0, "concept_id"] = ";".join(map(str, range(64)))
    tracer = KnowledgeTracer(backbone, epochs=1, device="cpu", progress=False).fit(wide[:600])
    usual, with_wide_row = (peak_bytes(lambda log=log: tracer.predict_proba(log)) for log in (table, wide))
    assert with_wide_row < 1.5 * usual


@pytest.mark.parametrize("seed", range(12))
def test_reading_in_blocks_changes_nothing(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    table = Layout.draw(rng).table(seed, students=20, visits=6).reset_index(drop=True)
    table.loc[rng.choice(len(table), 5), "user_id"] = None
    whole = read_log(table, repeats="together")
    expected = prediction_table(whole, np.arange(len(whole)))
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 50)
    monkeypatch.setattr(parsed, "_ROWS_AT_ONCE", 50)
    log = read_log(table, repeats="together")
    assert (answers(log), log.repeat.tolist()) == (answers(whole), whole.repeat.tolist())
    assert np.array_equal(log.bundle, whole.bundle)
    assert prediction_table(log, np.arange(len(log))).equals(expected)
