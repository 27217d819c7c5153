"""No table of a model that was saved without its record gives away one student's marks."""

import numpy as np
import pandas as pd
import pytest

from goodfast import KnowledgeTracer, simulate
from goodfast.checkpoint import folder
from goodfast.data.sizes import Sizes
from goodfast.models import registry
from goodfast.models.model import Model
from goodfast.training.id_tables import KINDS

SCHOOL = simulate(12, 12, 12, 3)
# With this many coin flips, a column that owes them nothing correlates by 0.1, and the largest of some
# thousands by 0.4.
LONE, LIMIT = 100, 0.5
MARKS = np.random.default_rng(0).integers(2, size=LONE)
NAMES = [f"resit {i}" for i in range(LONE)]
RESIT = pd.DataFrame({"user_id": "ann", "question_id": NAMES, "concept_id": NAMES, "correct": MARKS})
RESIT = RESIT.assign(timestamp=SCHOOL.timestamp.max() + 60_000 * RESIT.index, credit=0.2 + 0.8 * MARKS)
OTHERS = SCHOOL.assign(user_id="x" + SCHOOL.user_id)[:30]


def new_tracer(backbone):
    small = {"d_model": 16, "epochs": 2} if registry.traits(backbone).neural and backbone != "tally" else {}
    return KnowledgeTracer(backbone, progress=False, **small)


def revealing_tables(tracer, path):
    """The names of the saved tables in which some column follows the marks."""
    tracer.save(path, record=False, overwrite=True)
    vocabulary, found = tracer.fitted.vocabulary, set()
    ids = [
        (vocabulary.questions, NAMES),
        (vocabulary.sets, [(n,) for n in NAMES]),
        (vocabulary.concepts, NAMES),
    ]
    for name, table in folder.read(path).weights.items():
        for (known, names), modelled in zip(ids, vocabulary.modelled, strict=True):
            for count in {len(known), modelled}:
                for axis in (a for a, size in enumerate(table.shape) if size and size % count == 0):
                    rows = np.nan_to_num(np.moveaxis(table, axis, 0).reshape(count, -1).astype(float))
                    rows = rows.take(known.codes(names), 0, mode="clip")
                    rows = np.hstack([rows, np.abs(rows).sum(1, keepdims=True)])
                    rows = rows[:, np.ptp(rows, 0) > 0]
                    if any(abs(np.corrcoef(column, MARKS)[0, 1]) > LIMIT for column in rows.T):
                        found.add(name)
    return found


@pytest.mark.parametrize("backbone", registry.backbone_names())
def test_no_table_follows_the_marks_on_questions_that_one_student_answered(backbone, tmp_path):
    tracer = new_tracer(backbone).fit(pd.concat([SCHOOL, RESIT]), validation=OTHERS)
    assert revealing_tables(tracer, tmp_path) == set()


@pytest.mark.parametrize("backbone", ["tally", "best_lr", "qdkt"])
def test_nor_does_one_after_an_update_or_on_a_log_of_one_student(backbone, tmp_path):
    new_tracer(backbone).fit(SCHOOL).partial_fit(RESIT, force=True).save(tmp_path)
    tracer = KnowledgeTracer.load(tmp_path).partial_fit(OTHERS, force=True)
    assert revealing_tables(tracer, tmp_path) == set()
    assert revealing_tables(new_tracer(backbone).fit(RESIT, validation=OTHERS), tmp_path) == set()


def test_the_check_finds_a_table_that_is_not_blanked(tmp_path):
    tracer = new_tracer("best_lr").fit(pd.concat([SCHOOL, RESIT]), validation=OTHERS)
    tracer.fitted.record.lone.clear()
    assert any("question" in name for name in revealing_tables(tracer, tmp_path))


def test_publishing_changes_no_prediction_on_questions_that_several_students_answered(tmp_path):
    tracer = new_tracer("best_lr").fit(pd.concat([SCHOOL, RESIT]), validation=OTHERS)
    before = tracer.predict_proba(RESIT)
    tracer.save(tmp_path, record=False)
    assert np.array_equal(KnowledgeTracer.load(tmp_path).predict_proba(SCHOOL), tracer.predict_proba(SCHOOL))
    assert np.array_equal(tracer.predict_proba(RESIT), before)


@pytest.mark.parametrize("backbone", registry.backbone_names())
def test_a_backbone_declares_every_weight_that_grows_with_its_ids(backbone):
    def built(**more):
        sizes = Sizes(**dict.fromkeys(KINDS, 3) | more, window=100)
        return Model(new_tracer(backbone).settings.blueprint(sizes)).members[0].backbone

    usual, growing = built().state_dict(), {}
    for kind in KINDS:
        growing |= {n: kind for n, t in built(**{kind: 4}).state_dict().items() if t.shape != usual[n].shape}
    assert built().tables() == growing
