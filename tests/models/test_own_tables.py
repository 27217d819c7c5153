"""However a user's module lays out its tables, updating and publishing find each id's rows."""

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from goodfast import KnowledgeTracer, simulate

SCHOOL = simulate(12, 12, 8, 3)
ALONE = pd.DataFrame(
    {"user_id": "ann", "question_id": list("abcd"), "concept_id": list("wxyz"), "correct": [1, 0, 1, 1]}
)
SHARED = torch.randn(3, 4)


class ManyLayouts(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.questions, self.sets = sizes.questions, sizes.concept_sets
        self.spare = nn.Embedding(self.questions + 1, 4)  # the last row starts a sequence
        self.shifted = nn.Embedding(self.questions + 2, 4)
        self.pairs = nn.Embedding(2 * self.sets + 1, 4)
        self.both = nn.Embedding(self.questions + self.sets, 4)
        self.one_hot = nn.Linear(4 + self.sets, 4)
        self.frozen = nn.Embedding.from_pretrained(SHARED)
        self.head = nn.Linear(4, self.sets)

    def forward(self, batch):
        question, concept = batch.question, batch.concept
        history = batch.previous(self.pairs(concept + self.sets * batch.correct)).cumsum(1)
        state = history + self.spare(question) + self.spare.weight[-1] + self.shifted(question + 2)
        state = state + self.both(question) + self.both(self.questions + concept) + self.frozen.weight[0]
        state = self.one_hot(torch.cat([state, F.one_hot(concept, self.sets).float()], -1)).tanh()
        return self.head(state).gather(2, concept[..., None])[..., 0]


def fitted(log):
    tracer = KnowledgeTracer(ManyLayouts, epochs=2, window=8, learning_rate=0.1, progress=False)
    return tracer.fit(log, validation=SCHOOL.assign(user_id="x" + SCHOOL["user_id"])[:30])


def test_an_unseen_id_reads_no_random_weights_however_its_table_is_read():
    class Tables(nn.Module):
        def __init__(self, sizes):
            super().__init__()
            self.head, self.one_hot = nn.Linear(2, sizes.questions), nn.Linear(sizes.questions, 1, bias=False)
            self.derived, self.fixed = nn.Embedding(sizes.questions, 1), nn.Embedding(50, 1)
            self.discrimination = nn.Parameter(torch.ones(sizes.questions))

        def forward(self, batch):
            asked = batch.question
            own = (
                self.derived.weight.tanh()[asked] + self.fixed(asked) + self.head(torch.ones(2))[asked, None]
            )
            own = own + self.one_hot(F.one_hot(asked, self.one_hot.in_features).float())
            return self.discrimination[asked] * (1 + own[..., 0])

    tracer = KnowledgeTracer(Tables, epochs=1, window=8, progress=False).fit(SCHOOL)
    unseen, seen = torch.tensor(tracer.student().predict(["new", "q1"])).logit().tolist()
    assert unseen == pytest.approx(1, abs=1e-4) and seen != pytest.approx(1, abs=0.01)


def test_a_module_may_start_from_vectors_for_no_more_questions_than_the_log_has():
    log = simulate(20, 20, 60, 3)
    vectors = torch.ones(log["question_id"].nunique() + 1, 4)

    class Started(ManyLayouts):
        def __init__(self, sizes):
            super().__init__(sizes)
            self.spare.weight.data[:-1] = vectors[: sizes.questions]

    tracer = KnowledgeTracer(Started, epochs=1, window=8, progress=False)
    assert tracer.fit(log, validation=log.assign(user_id="x")[:30]).fitted.plan.sizes.questions == len(
        vectors
    )


def test_a_published_model_takes_the_ids_of_one_student_for_unseen_ones(tmp_path):
    tracer, shared = fitted(pd.concat([SCHOOL[list(ALONE)], ALONE])), SHARED.clone()
    tracer.save(tmp_path, record=False)
    published = KnowledgeTracer.load(tmp_path, backbone=ManyLayouts)
    unseen = ALONE.assign(question_id=list("efgh"), concept_id=list("stuv"))
    assert np.abs(tracer.predict_proba(ALONE) - tracer.predict_proba(unseen)).min() > 1e-3
    np.testing.assert_array_equal(published.predict_proba(ALONE), published.predict_proba(unseen))
    np.testing.assert_array_equal(published.predict_proba(SCHOOL), tracer.predict_proba(SCHOOL))
    assert torch.equal(SHARED, shared)


@pytest.mark.parametrize("log", [SCHOOL, SCHOOL.assign(concept_id="one")], ids=["concepts", "one concept"])
def test_new_ids_leave_the_old_ones_as_they_were(log):
    tracer = fitted(log[list(ALONE)])
    before = tracer.predict_proba(log)
    tracer.set_params(learning_rate=1e-9).partial_fit(ALONE, force=True)
    assert tracer.fitted.plan.sizes.questions == log["question_id"].nunique() + len(ALONE) + 1
    np.testing.assert_allclose(tracer.predict_proba(log), before, atol=1e-5)
