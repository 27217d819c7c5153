"""The same raw rows make the same history and predictions by every way in, or are refused by every way."""

import json
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from goodfast import KnowledgeTracer, simulate
from goodfast.errors import ArgumentError, DataError
from goodfast.serve.store.database import Store
from goodfast.serve.transfer import export_log, import_log, read_for_import
from tests.serve.running import in_process

LOG = simulate(60, 20, questions=12)
LOG["credit"] = np.where(LOG["correct"], 1, np.random.default_rng(0).random(len(LOG)))
# An answer that names no concepts has these, and an export spells them out.
USUAL = {row.question_id: tuple(sorted(row.concept_id.split(";"))) for row in LOG.itertuples()}
START, LATER = 1_700_000_040_000, 1_700_010_000_000  # START is a whole minute
FIELDS = "question_id", "correct", "concept_id", "timestamp", "elapsed_ms", "record_id", "bundle_id", "credit"
ASKED, BUNDLES = ["q1", "q2", "new"], [None, "a", "b"]
# Another student's times rise, so that no draw looks like a file that lists the newest answer first.
OTHER = [{"user_id": "other", "question_id": "q1", "correct": 1, "timestamp": START + n} for n in (1, 2)]

TIMES = [None, START, START + 1500, START + 1700, START + 4_000_123, "2023-11-14T23:14:01.500+01:00"]
ODD = [
    {"elapsed_ms": -1},
    {"elapsed_ms": "a while"},
    {"elapsed_ms": "0:01:30"},
    {"record_id": "NA"},
    {"record_id": "an id"},
    {"question_id": " =1+1 "},
    {"timestamp": str(START // 1000 + 2)},
]
IMPOSSIBLE = [
    {"correct": 2},
    {"credit": 1.5},
    {"timestamp": "noon"},
    {"timestamp": 1e25},
    {"concept_id": ";".join(f"c{n}" for n in range(65))},
]
CHOICES = {
    "question_id": ["q1", "q2", "new"],
    "correct": [0, 1],
    "concept_id": [None, None, "ratios", "graphs;a new one"],
    "timestamp": TIMES,
    "elapsed_ms": [None, 1234.5, 0.1],
    "record_id": [None, None, None, 1, 2, 3, 10],
    "bundle_id": [None, None, "a", "b"],
    "credit": [None, 0.1, 1],
}


def raw_rows(rng):
    """One student's rows as they arrive: late, tied, bundled and odd, and often near copies of another."""

    def pick(options):
        return options[rng.integers(len(options))]

    absent = dict.fromkeys(name for name in FIELDS[2:] if rng.random() < 0.3)
    rows = []
    for _ in range(rng.integers(1, 25)):
        row = {name: pick(options) for name, options in CHOICES.items()} | absent
        if rows and rng.random() < 0.4:
            row = pick(rows) | {name: row[name] for name in FIELDS if rng.random() < 0.1}
        rows.append(row | (pick(ODD) if rng.random() < 0.1 else {}))
    return rows


def outcome(student):
    """The history less its ids, and what follows from it, also for a further question of each bundle."""
    history = [
        (e.question, e.concepts or USUAL.get(e.question), e.correct, e.timestamp, e.elapsed_ms, e.credit)
        for e in student._events
    ]
    chances = [student.predict(ASKED, timestamp=LATER, bundle_id=bundle) for bundle in BUNDLES]
    return repr(history), np.array(chances)


def table_of(rows):
    return pd.DataFrame([*OTHER, *(row | {"user_id": "s"} for row in rows)], dtype=object)


class Ways:
    """Each `by_` method sends the rows of the student "s" one way, and gives their `outcome`."""

    def __init__(self, tracer, client, store, folder):
        self.tracer, self.client, self.store, self.folder = tracer, client, store, folder

    def by_frame(self, rows):
        student, table = self._student_in(table_of(rows)), table_of(rows)
        asked = pd.DataFrame({"user_id": "s", "question_id": ASKED, "timestamp": LATER}, dtype=object)
        for bundle in BUNDLES:
            in_bulk = self.tracer.predict_proba(pd.concat([table, asked.assign(bundle_id=bundle)]))
            live = student.predict(ASKED, timestamp=LATER, bundle_id=bundle)
            np.testing.assert_allclose(live, in_bulk[len(table) :], atol=1e-4)
        return outcome(student)

    def by_file(self, rows):
        return outcome(self._student_in(self._saved(rows)))

    def by_observe(self, rows):
        student = self.tracer.student()
        for number, row in enumerate(rows):
            student.observe(*map(row.get, FIELDS[:5]), **{name: row[name] for name in FIELDS[5:]})
            if number % 2:
                student.predict("q1")
            if number % 5 == 4:
                student = self.tracer.load_student(json.loads(json.dumps(student.state(), allow_nan=False)))
        return outcome(student)

    def by_http(self, rows):
        self._empty_the_store()
        for start in range(0, len(rows), 3):
            self._post(rows[start : start + 3])
            self._predict(None)
        return self._served(rows, "export.parquet")

    def by_import(self, rows):
        self._empty_the_store()
        import_log(self.store, read_for_import(self._saved(rows), self.tracer.read))
        return self._served(rows, "export.csv")

    def _served(self, rows, name):
        """The service agrees with its export, also after a move, and then still knows each answer again."""
        export_log(self.store, export := self.folder / name)
        history, chances = outcome(student := self._student_in(export))
        np.testing.assert_allclose(list(map(self._predict, BUNDLES)), chances, atol=1e-4)
        self._empty_the_store()
        import_log(self.store, read_for_import(export))
        np.testing.assert_allclose(list(map(self._predict, BUNDLES)), chances, atol=1e-4)
        unknowable = [e for e in student._events if e.record_id is None and not e.timestamp % 60_000 > 0]
        assert self._post(rows)["stored"] == len(unknowable)
        return history, chances

    def _student_in(self, source):
        return self.tracer.student(self.tracer.read(source, keep_ids=True).of_student("s"))

    def _saved(self, rows):
        table_of(rows).to_csv(self.folder / "log.csv", index=False)
        return self.folder / "log.csv"

    def _empty_the_store(self):
        for student in ("s", "other"):
            self.client.delete(f"/students/{student}")

    def _post(self, rows):
        body = [{"concepts" if name == "concept_id" else name: row[name] for name in row} for row in rows]
        response = self.client.post("/students/s/answers", json=body)
        if response.status_code == 422:
            raise ArgumentError(response.text)
        return response.raise_for_status().json()

    def _predict(self, bundle):
        body = {"question_ids": ASKED, "timestamp": LATER, "bundle_id": bundle}
        return self.client.post("/students/s/predictions", json=body).json()["probabilities"]


@pytest.fixture(scope="module")
def ways(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ways")
    tracer = KnowledgeTracer(epochs=2, members=1, window=8, device="cpu", progress=False).fit(LOG)
    tracer.save(folder / "model")
    path = folder / "store.db"
    with in_process(folder / "model", path) as client, closing(Store(str(path))) as store:
        yield Ways(tracer, client, store, folder)


@pytest.mark.parametrize("seed", range(30))
def test_every_way_in_gives_the_same_history_and_predictions(ways, seed):
    rows = raw_rows(np.random.default_rng(seed))
    history, chances = ways.by_frame(rows)
    slow_ways = (ways.by_http, ways.by_import) if seed < 10 else ()
    for way in (ways.by_file, ways.by_observe, *slow_ways):
        own_history, own_chances = way(rows)
        assert own_history == history, way.__name__
        np.testing.assert_allclose(own_chances, chances, atol=1e-4, err_msg=way.__name__)


@pytest.mark.parametrize("impossible", IMPOSSIBLE, ids=lambda change: str(change)[:24])
def test_every_way_in_refuses_the_same_rows(ways, impossible):
    rows = raw_rows(np.random.default_rng(0))
    rows[-1] |= impossible
    for way in (ways.by_frame, ways.by_file, ways.by_observe, ways.by_http, ways.by_import):
        with pytest.raises((DataError, ArgumentError), match=next(iter(impossible)).removesuffix("_id")):
            way(rows)
