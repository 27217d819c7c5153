import pickle
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.base import clone
from torch import nn

import goodfast
from goodfast import KnowledgeTracer
from goodfast.batching.batch import Batch
from goodfast.checkpoint import folder as model_folder
from goodfast.errors import ArgumentError, ModelFileError
from goodfast.models import registry
from goodfast.models.backbones.qdkt import QDKT

LOG = goodfast.simulate(24, 20, 20, 4)


class Gru(nn.Module):
    def __init__(self, sizes, d_model=8, activation=nn.Tanh):
        super().__init__()
        self.question = nn.Embedding(sizes.questions, d_model)
        self.concepts = nn.Embedding(sizes.concepts, d_model, padding_idx=0)
        self.position = nn.Embedding(sizes.window, d_model)
        self.answer, self.activation = nn.Embedding(2, d_model), activation()
        self.gru = nn.GRU(d_model, d_model, batch_first=True)

    def forward(self, batch):
        e = self.question(batch.question) + self.concepts(batch.concepts).sum(2)
        e = e + self.position.weight[: e.shape[1]] + (batch.lag[..., None] + 2).log() / 10
        x = e + self.answer(batch.correct) + (batch.elapsed[..., None] + 2).log() / 10
        return torch.cat([batch.previous(self.gru(self.gated(x, batch))[0]), self.activation(e)], -1)

    def gated(self, x, batch):
        return x * batch.keep


class Full(Gru):
    """With all that is optional."""

    recipe = goodfast.Recipe(learning_rate=0.01)

    def __init__(self, sizes, d_model=12):
        super().__init__(sizes, d_model)
        self.pulled = nn.Parameter(torch.zeros(()))

    def target(self, batch):
        return self.question(batch.question) + self.answer(batch.correct)

    def forward(self, batch):
        return super().forward(batch), (self.pulled - 1) ** 2


def tracer_of(backbone, plugin=None, **params):
    sizes = {"epochs": 1, "window": 8, "sampling_steps": 2, "batch_size": 32, "progress": False}
    return KnowledgeTracer(backbone, plugin, **sizes | params)


@pytest.fixture(
    scope="module", params=[(Gru, None), (Gru, "good"), (Gru, "hd"), (Full, "good"), (Full, "hd")]
)
def tracer(request):
    return tracer_of(*request.param).fit(LOG)


def test_a_live_student_equals_the_log_past_the_window(tracer):
    rows = LOG[LOG.user_id == "s1"].copy()
    rows.loc[5, "concept_id"] = "fractions;ratios"
    student, got = tracer.student(), []
    for row in rows.itertuples():
        got.append(student.predict([row.question_id, "unseen"], row.concept_id)[0])
        student.observe(row.question_id, row.correct, row.concept_id, row.timestamp, row.elapsed_ms)
    assert len(rows) > tracer.window
    np.testing.assert_allclose(got, tracer.predict_proba(rows), atol=1e-5)
    many = ["q1", "q2", "q3"] * 50
    together = tracer.predict_class([student, tracer.student()], many)
    np.testing.assert_allclose(together, [student.predict(many), tracer.student().predict(many)], atol=1e-5)


def test_an_unanswered_row_is_predicted_and_is_not_history(tracer):
    blank = LOG.groupby("user_id").cumcount() == 9
    got = tracer.predict_proba(LOG.assign(correct=LOG.correct.mask(blank)))
    np.testing.assert_allclose(got[blank], tracer.predict_proba(LOG)[blank], atol=1e-5)
    np.testing.assert_allclose(got[~blank], tracer.predict_proba(LOG[~blank]), atol=1e-5)


def test_saving_loading_and_pickling(tracer, tmp_path):
    tracer.save(tmp_path)
    with pytest.raises(ModelFileError, match="backbone="):
        KnowledgeTracer.load(tmp_path)
    for copy in (
        KnowledgeTracer.load(tmp_path, backbone=tracer.backbone),
        pickle.loads(pickle.dumps(tracer)),
    ):
        np.testing.assert_array_equal(copy.predict_proba(LOG), tracer.predict_proba(LOG))


def test_the_optional_parts_are_used():
    backbone = tracer_of(Full, epochs=2).fit(LOG).fitted.model.members[0].backbone
    assert (backbone.d_model, backbone.d_state) == (12, 24)
    assert backbone.recipe.learning_rate == 0.01
    assert backbone.module.pulled > 0


def test_a_step_of_fixed_size_has_the_same_loss():
    """What a CUDA graph runs: spare tokens and an empty window."""
    tracer = tracer_of(Full).fit(LOG)
    model, answers = tracer.fitted.model, tracer.fitted.encode(tracer.read(LOG))
    data, losses = model.dataset(answers, np.ones(len(answers), bool)), []
    tokens = int(data.windows.length[:3].sum())
    for windows, capacity in (([0, 1, 2], tokens), ([0, 1, 2, data.empty_window], tokens + 9)):
        history, rows, scored = data.assemble(data.place(np.array(windows)), capacity, data.window)
        losses.append(model(Batch(data.columns[rows], history, None, scored / scored.sum())))
    torch.testing.assert_close(*losses)


def test_the_gate_reaches_the_state():
    tracer = tracer_of(Gru, "hd").fit(LOG)
    plugin, results = tracer.fitted.model.members[0].plugin, []
    for value in (0.0, 1.0):
        plugin.gate = lambda batch, embedded, v=value: (torch.full_like(batch.steps.times[:, :1], v), 0.0)
        results.append(tracer.predict_proba(LOG) - tracer.predict_proba(LOG.assign(correct=1 - LOG.correct)))
    assert np.abs(results[0]).max() == 0 < np.abs(results[1]).max()


def test_a_gate_that_is_ignored_is_refused():
    class Deaf(Gru):
        def gated(self, x, batch):
            return x

    with pytest.raises(ArgumentError, match=r"batch\.keep"):
        tracer_of(Deaf, "hd").fit(LOG)


def test_clone_cross_validation_and_partial_fit():
    tracer = clone(tracer_of(Gru, d_model=6))
    result = goodfast.cross_validate(tracer, LOG, folds=3, fold=0)
    assert result["backbone"] == "Gru" and 0 < result["auc"] < 1
    tracer.fit(LOG).partial_fit(goodfast.simulate(10, 20, 30, 4, seed=1), trained_on="none", force=True)
    module = tracer.fitted.model.members[0]
    assert module.backbone.module.question.weight.shape == (31, 6)


def test_a_backbone_subclass_is_taken_as_it_is():
    class Mine(QDKT):
        pass

    assert registry.backbone_type(Mine) is Mine
    np.testing.assert_array_equal(*(tracer_of(b).fit(LOG).predict_proba(LOG) for b in (Mine, "qdkt")))


def test_loading_with_a_class_of_other_options_is_refused(tmp_path):
    class Bare(QDKT):
        def __init__(self, sizes, own_head):
            super().__init__(sizes, own_head)

    tracer_of("qdkt").fit(LOG).save(tmp_path)
    with pytest.raises(ModelFileError, match="do not fit"):
        KnowledgeTracer.load(tmp_path, backbone=Bare)


def test_a_class_cannot_take_one_of_our_names():
    assert registry.name_of(type("akt", (Gru,), {})) not in registry.backbone_names()


@pytest.fixture
def own_file(tmp_path, monkeypatch):
    source = "from goodfast.models.backbones.qdkt import QDKT\nclass Mine(QDKT): pass\n"
    (tmp_path / "my_models.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield "my_models:Mine"
    sys.modules.pop("my_models", None)


def test_a_class_is_imported_by_path_only_when_the_user_names_it(own_file):
    tracer = tracer_of(own_file).fit(LOG)
    tracer.save("model")
    del sys.modules["my_models"]
    with pytest.raises(ModelFileError):
        KnowledgeTracer.load("model")
    assert "my_models" not in sys.modules
    loaded = KnowledgeTracer.load("model", backbone=own_file)
    np.testing.assert_array_equal(loaded.predict_proba(LOG), tracer.predict_proba(LOG))


def test_a_path_in_a_saved_model_is_never_imported(own_file):
    tracer_of("qdkt").fit(LOG).save("model")
    stored = model_folder.read("model")
    stored.description["settings"]["backbone"] = own_file
    kept = {k: v for k, v in stored.description.items() if k not in ("sha256", "format_version")}
    model_folder.write("model", replace(stored, description=kept))
    KnowledgeTracer.load("model").settings.check()
    kept["model"]["backbone"] = own_file
    model_folder.write("model", replace(stored, description=kept))
    with pytest.raises(ModelFileError):
        KnowledgeTracer.load("model")
    assert "my_models" not in sys.modules


class Flat(Gru):
    def forward(self, batch):
        return super().forward(batch).flatten(0, 1)


class RawGru(Gru):
    def forward(self, batch):
        return self.gru(self.question(batch.question))


class Needy(Gru):
    def __init__(self, sizes, depth):
        super().__init__(sizes)


@pytest.mark.parametrize(
    ("backbone", "message"),
    [
        (nn.Linear(1, 1), "not an instance"),
        (dict, "subclass of torch.nn.Module"),
        ("no_such_module:Class", "Cannot import"),
        ("json:Missing", "Cannot import"),
        (Flat, r"\[B, L, width\]"),
        (RawGru, "scalar loss"),
        (Needy, "depth"),
    ],
)
def test_mistakes_are_explained(backbone, message, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(ArgumentError, match=message):
        tracer_of(backbone).fit(LOG)
