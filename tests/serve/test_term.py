"""All that can happen to a service in a term, in a random order, against a plain model of the rules."""

from collections import Counter
from contextlib import ExitStack, closing

import numpy as np
import pandas as pd

from goodfast import KnowledgeTracer
from goodfast.serve.retraining import earlier_models, retrain
from goodfast.serve.store.database import Store
from tests.serve.killing import is_killed
from tests.serve.running import serve, wait_until

STUDENTS, CONCEPTS = ["ann", "bob", "cy", "dee"], ["sums", "ratios", "surds"]
STEPS = {"post": 26, "correct": 8, "change_question": 6, "erase": 2, "retrain": 4, "roll_back": 2, "kill": 2}


class Term:
    """Each method does one thing to the service, and the same to `answers`, `catalogue` and `models`."""

    def __init__(self, folder, stack, monkeypatch):
        self.rng, self.stack, self.monkeypatch = np.random.default_rng(0), stack, monkeypatch
        self.model, self.address, self.happened = folder / "model", str(folder / "students.db"), Counter()
        self.answers = {student: {} for student in STUDENTS}  # by record id. A voided one has no mark
        self.catalogue = {f"q{n}": {"concepts": [CONCEPTS[n % 2]], "retired": False} for n in range(6)}
        KnowledgeTracer.pretrained(questions=self.table(), epochs=1).save(self.model)
        self.models = [self.saved_fingerprint()]  # the one in use comes last
        self.server = stack.enter_context(serve(self.model, self.address))
        self.clock = 1_700_000_000_000

    def pick(self, options):
        options = list(options)
        return options[self.rng.integers(len(options))]

    def send(self, method, path, body=None):
        return self.server.client.request(method, path, json=body)

    def table(self):
        return pd.DataFrame(
            [(name, q["concepts"]) for name, q in self.catalogue.items()],
            columns=["question_id", "concept_id"],
        )

    def saved_fingerprint(self):
        return KnowledgeTracer.load(self.model).fitted.fingerprint

    def post(self):
        student, posted, expected = self.pick(STUDENTS), [], Counter(stored=0, repeated=0, conflicting=0)
        stored = self.answers[student]
        for _ in range(self.rng.integers(1, 12)):
            self.clock += 3_600_000
            if stored and self.rng.random() < 0.2:
                first = self.pick(stored.values())
                answer = first | {"correct": self.pick([0, 1])}
                expected.update(repeated=1, conflicting=int(answer["correct"] != first["correct"]))
            else:
                late = self.pick([0] * 9 + [50 * 3_600_000 + 1])
                answer = {"question_id": self.pick(self.catalogue), "correct": self.pick([0, 1, 1])}
                answer |= {"record_id": f"r{self.clock}", "timestamp": self.clock - late}
                stored[answer["record_id"]] = answer
                expected.update(stored=1)
            posted.append(answer)
        assert self.send("POST", f"/students/{student}/answers", posted).json() == dict(expected)

    def correct(self):
        known = [(student, record) for student in STUDENTS for record in self.answers[student]]
        changes = [(*self.pick(known), self.pick([0, 1, None])) for _ in range(3 if known else 0)]
        body = [
            {"user_id": student, "record_id": record}
            | ({"void": True} if mark is None else {"correct": mark})
            for student, record, mark in changes
        ]
        if self.rng.random() < 0.3:
            mistaken = [*body, {"user_id": "ann", "record_id": "no such answer", "correct": 1}]
            assert self.send("PATCH", "/answers", mistaken).status_code == 422
            return
        self.send("PATCH", "/answers", body).raise_for_status()
        for student, record, mark in changes:
            self.answers[student][record] = self.answers[student][record] | {"correct": mark}

    def change_question(self):
        if self.rng.random() < 0.4:
            self.send("DELETE", f"/questions/{(name := self.pick(self.catalogue))}").raise_for_status()
            self.catalogue[name]["retired"] = True
        else:
            name, concepts = f"q{self.rng.integers(10)}", [self.pick(CONCEPTS)]
            self.send("PUT", "/questions", {"question_id": name, "concepts": concepts}).raise_for_status()
            self.catalogue[name] = {"concepts": concepts, "retired": False}

    def erase(self):
        student = self.pick(STUDENTS)
        assert self.send("DELETE", f"/students/{student}").status_code == (
            204 if self.answers[student] else 404
        )
        self.answers[student] = {}

    def retrain(self):
        swap, step = earlier_models.replace, self.pick([5, 1000, 1000])
        with self.monkeypatch.context() as patched, closing(Store(self.address)) as store:
            patched.setattr(
                earlier_models, "replace", lambda *given: not is_killed(lambda: swap(*given), step)
            )
            outcome = retrain.retrain(self.model, store, keep=9).outcome
        if (fingerprint := self.saved_fingerprint()) != self.models[-1]:
            self.models.append(fingerprint)
            trained_on = [any(a["correct"] is not None for a in self.answers[s].values()) for s in STUDENTS]
            assert KnowledgeTracer.load(self.model).fitted.record.holds(STUDENTS).tolist() == trained_on
        self.happened[outcome] += 1

    def roll_back(self):
        if len(self.models) > 1:
            earlier_models.roll_back(self.model)
            self.models.pop()
            self.happened["rolled back"] += 1

    def kill(self):
        self.server.kill()
        self.server = self.stack.enter_context(serve(self.model, self.address))

    def check(self):
        wait_until(lambda: self.models[-1] in self.send("GET", "/health").text, "the model is in use")
        names, now, rows = list(self.catalogue), self.clock + 60_000, []
        for student, stored in self.answers.items():
            standing = [answer for answer in stored.values() if answer["correct"] is not None]
            record = self.send("GET", f"/students/{student}").json().get("answers", [])
            assert [(a["record_id"], a["correct"]) for a in record] == [
                (a["record_id"], a["correct"]) for a in standing
            ]
            asked = [{"question_id": name, "timestamp": now} for name in names]
            rows += [row | {"user_id": student} for row in standing + asked]
        log = pd.DataFrame(rows, columns=["user_id", "question_id", "correct", "timestamp"])
        expected = KnowledgeTracer.load(self.model).add_questions(self.table()).predict_proba(log)
        body = {"question_ids": names, "timestamp": now}
        served = [
            self.send("POST", f"/students/{s}/predictions", body).json()["probabilities"] for s in STUDENTS
        ]
        np.testing.assert_allclose(np.concatenate(served), expected[log.correct.isna()], atol=1e-4)

        offered = self.send("GET", "/students/new/recommendations?count=99").json()["recommendations"]
        on_offer = {name: q["concepts"][0] for name, q in self.catalogue.items() if not q["retired"]}
        assert {row["question_id"]: row["concept_id"] for row in offered} == on_offer


def test_no_answer_is_lost_and_every_prediction_equals_the_batch(tmp_path, monkeypatch):
    with ExitStack() as stack:
        term = Term(tmp_path, stack, monkeypatch)
        for step in term.rng.permutation(list(Counter(STEPS).elements())):
            getattr(term, step)()
            term.check()
    assert term.happened["replaced"] and term.happened["rolled back"] and term.happened["overtaken"]
