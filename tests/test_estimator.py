import pickle

import pytest
from sklearn import exceptions
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.utils.validation import check_is_fitted

from goodfast import KnowledgeTracer, simulate
from goodfast.errors import ArgumentError, MissingColumnError, NotFittedError

LOG = simulate(30, 10)


def test_it_follows_scikit_learns_habits():
    tracer = KnowledgeTracer("pfa").fit(LOG)
    copy = clone(tracer)
    check_is_fitted(tracer)
    with pytest.raises(exceptions.NotFittedError):
        check_is_fitted(copy)
    assert copy.get_params() == tracer.get_params()
    assert repr(KnowledgeTracer("akt").set_params(seed=3)) == "KnowledgeTracer(backbone='akt', seed=3)"
    for use in (copy.predict_proba, copy.evaluate, copy.score, copy.student, copy.save):
        with pytest.raises(NotFittedError, match="fit") as raised:
            use(LOG)
        assert isinstance(raised.value, exceptions.NotFittedError)
    assert type(pickle.loads(pickle.dumps(raised.value))) is NotFittedError
    assert (clone(tracer).partial_fit(LOG, None).predict_proba(LOG) == tracer.predict_proba(LOG)).all()
    with pytest.raises(ArgumentError, match="Did you mean 'epochs'"):
        copy.set_params(epoch=3)
    assert (pickle.loads(pickle.dumps(tracer)).predict_proba(LOG) == tracer.predict_proba(LOG)).all()


def test_a_nested_parameter_sets_one_option_and_leaves_the_users_dict_alone():
    options = {"blocks": 1}
    tracer = KnowledgeTracer("akt", backbone_options=options).set_params(backbone_options__heads=2)
    assert options == {"blocks": 1} and tracer.backbone_options == {"blocks": 1, "heads": 2}
    assert tracer.get_params()["backbone_options__heads"] == 2
    assert tracer.set_params(plugin_options__joint=True, plugin_options={}).plugin_options == {"joint": True}


def test_a_grid_search_over_groups_of_students_scores_each_option():
    tracer = KnowledgeTracer("sakt", d_model=8, epochs=1, progress=False)
    search = GridSearchCV(tracer, {"backbone_options__heads": [1, 2]}, cv=GroupKFold(2), error_score="raise")
    search.fit(LOG, groups=LOG["user_id"])
    train, test = next(GroupKFold(2).split(LOG, groups=LOG["user_id"]))
    by_hand = clone(tracer).set_params(backbone_options__heads=2).fit(LOG.iloc[train])
    scores = search.cv_results_["split0_test_score"]
    assert scores[0] != scores[1] == by_hand.evaluate(LOG.iloc[test])["auc"]
    assert len(search.predict_proba(LOG)) == len(LOG)


def test_a_named_column_that_is_absent_has_its_own_error():
    with pytest.raises(MissingColumnError, match="pupil"):
        KnowledgeTracer(columns={"user_id": "pupil"}).fit(LOG)
