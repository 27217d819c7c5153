"""What reviewers ask for: fair tuning, slices, learning curves, other tools and honest captions."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import t as student_t
from sklearn.metrics import roc_auc_score

import goodfast
from goodfast import KnowledgeTracer, Search, compare, cross_validate
from goodfast.errors import ArgumentError, DataError
from goodfast.report.style import image
from goodfast.splits import ByStudent, ByTime, Given

# The rows are shuffled, and one has no answer, so that a row's number is not its answer's place.
LOG = goodfast.simulate(40, 20, 30, 3).sample(frac=1, random_state=0, ignore_index=True)
LOG["student"] = LOG["user_id"].str[1:].astype(int)
LOG["school"] = np.array(["north", "$outh_", None])[LOG["student"] % 3]
LOG["correct"] = LOG["correct"].mask(LOG.index == 3)
QUICK = {"split": ByStudent(2), "seeds": 1, "jobs": 1}
PENALTIES = [1e-3, 3.0, 1e4]


@pytest.fixture(scope="module")
def result():
    return compare(["pfa", "best_lr"], LOG, keep_models=True, **QUICK | {"seeds": 2})


def auc_of(rows):
    return roc_auc_score(rows["correct"], rows["probability"])


def auc_within_folds(rows):
    folds = [fold for _, fold in rows.groupby("fold") if fold["correct"].nunique() == 2]
    pairs = [fold["correct"].value_counts().prod() for fold in folds]
    return np.average([auc_of(fold) for fold in folds], weights=pairs)


def test_a_prediction_joins_back_to_its_row_and_a_kept_model_repeats_it(result):
    predictions = result.predictions
    for column in ("user_id", "question_id", "correct"):
        assert predictions[column].tolist() == LOG[column][predictions["row"]].tolist()
    run = predictions.query("model == 'best_lr' and fold == 1 and seed == 1")
    tracer = result.model("best_lr", 1, 1)
    np.testing.assert_allclose(tracer.predict_proba(LOG)[run["row"]], run["probability"], atol=1e-6)
    assert tracer.seed == 1 and len(tracer.class_mastery(LOG))
    with pytest.raises(ArgumentError, match="No run has the fold 2"):
        result.model("pfa", 2)


def test_models_are_kept_in_the_folder_only_when_asked(tmp_path):
    with pytest.raises(ArgumentError, match="keep_models=True"):
        compare("pfa", LOG, out=tmp_path, **QUICK).model("pfa")
    first, again = (compare("pfa", LOG, out=tmp_path, keep_models=True, **QUICK) for _ in "ab")
    assert not first.runs["reused"].any() and again.runs["reused"].all()
    saved = KnowledgeTracer.load(again.runs["folder"][0])
    np.testing.assert_array_equal(saved.predict_proba(LOG), first.model("pfa").predict_proba(LOG))


def test_a_search_goes_by_its_validation_students_alone():
    def tuned(log):
        search = Search("best_lr", {"backbone_options__penalty": PENALTIES}, trials=5)
        return compare(search, log, fold=0, keep_models=True, **QUICK)

    result = tuned(LOG)
    (run,) = result.runs.to_dict("records")
    best = max(run["trials"], key=lambda trial: trial["validation_auc"])["backbone_options__penalty"]
    assert len(run["trials"]) == 3 and run["chosen"] == {"backbone_options__penalty": best}
    assert result.model("best_lr (tuned)").backbone_options == {"penalty": best}
    assert "by trying 3 of 3 combinations" in result.method
    plain = compare(KnowledgeTracer("best_lr", backbone_options={"penalty": best}), LOG, fold=0, **QUICK)
    assert plain.predictions["probability"].equals(result.predictions["probability"])
    tested = LOG["user_id"].isin(result.predictions["user_id"])
    assert (
        tuned(LOG.assign(correct=LOG["correct"].mask(tested, 1 - LOG["correct"]))).runs["trials"][0]
        == run["trials"]
    )


def test_a_search_keeps_to_its_budget_and_refuses_what_cannot_work():
    search = Search("dkt", {"learning_rate": [0.1, 0.01, 0.001], "d_model": range(8, 100)}, trials=8)
    assert len({str(choice) for choice in search.choices()}) == 8 and search.choices() == search.choices()
    for space in ({"seed": [1, 2]}, {"learning_rate": 0.1}, {"learning_rate": [-1]}, {"rate": [1]}, {}):
        with pytest.raises(ArgumentError):
            Search("dkt", space)


def test_slices_hold_the_right_answers(result):
    rows = result.predictions.query("seed == 0")
    earlier = LOG.dropna(subset="correct").sort_values("timestamp").groupby("user_id").cumcount()
    history = pd.cut(earlier, [-1, 0, 4, 19, 99], labels=["0", "1 to 4", "5 to 19", "20 to 99"])
    halves = np.where(LOG["student"] < 20, "under 20", "20 or more")
    for slices, labels in [
        (result.by("history"), history),
        (result.by("school"), LOG["school"].fillna("(missing)")),
        (result.by("student", bins=[20]), pd.Series(halves)),
        (result.by("concept_id"), LOG["concept_id"]),
    ]:
        groups = rows.assign(slice=labels[rows["row"]].to_numpy()).groupby(["slice", "model"], observed=True)
        aucs, table = groups.apply(auc_within_folds), slices.table
        assert table["auc"].to_dict() == pytest.approx(aucs.to_dict())
        assert table["answers"].to_dict() == groups.size().to_dict()
        gains = table.xs("best_lr", level="model")
        assert gains["gain"].to_dict() == pytest.approx((aucs[:, "best_lr"] - aucs[:, "pfa"]).to_dict())
        assert (gains["gain_low"] < gains["gain"]).all() and (gains["gain"] < gains["gain_high"]).all()
    assert r"\$outh\_" in result.by("school").to_latex() and image(result.by("school").plot(), "png")
    with pytest.raises(DataError, match="nowhere"):
        result.by("nowhere")
    with pytest.raises(ArgumentError, match="rising"):
        result.by("history", bins=[5, 1])


@pytest.mark.parametrize(
    ("cells", "bins", "names"),
    [
        ([1_700_000_000_000, 1_700_000_000_001], None, ["1700000000000", "1700000000001"]),
        ([1_700_000_019, 1_700_000_020], [1_700_000_020], ["under 1700000020", "1700000020 or more"]),
        (["1.1", "1.10"], None, ["1.1", "1.10"]),
        ([9, 10], None, ["9", "10"]),
        ([False, True], None, ["False", "True"]),
        ([0.7, np.nan], [0.7], ["0.7 or more", "(missing)"]),
        (["0,5", "NA"], [1], ["under 1", "(missing)"]),
    ],
)
def test_a_column_is_sliced_by_its_cells_as_they_are_written(cells, bins, names):
    second = LOG["student"] % 3 == 0
    result = compare("pfa", LOG.assign(group=np.array(cells)[second.astype(int)]), **QUICK)
    counts = second[result.predictions["row"]].value_counts().sort_index()
    answers = result.by("group", bins).table.xs("pfa", level="model")["answers"]
    assert list(answers.items()) == list(zip(names, counts, strict=True))


def test_a_feature_is_sliced_like_any_other_column_or_refused():
    log = LOG.assign(level=np.array([0.7, 10, 9, np.nan])[LOG["student"] % 4], big=LOG["student"] + 2**24)
    plain, read = (
        compare("pfa", each, **QUICK) for each in (log, goodfast.read_log(log, features=["level", "big"]))
    )
    for bins in (None, [0.7, 10]):
        assert read.by("level", bins).table.equals(plain.by("level", bins).table)
    with pytest.raises(ArgumentError, match="rounds"):
        read.by("big", [2**24 + 5])


def test_a_slice_in_which_no_model_can_tell_answers_apart_has_an_auc_of_one_half():
    first = LOG["timestamp"] == LOG.groupby("user_id")["timestamp"].transform("min")
    log = LOG.assign(question_id=LOG["question_id"].mask(first, "q"), concept_id="c")
    cold_start = compare(["irt", "bkt"], log, seeds=1, jobs=1).by("history").table.loc["0"]
    assert cold_start["auc"].tolist() == [0.5, 0.5] and cold_start["gain"]["bkt"] == 0


def test_a_slices_interval_is_that_of_leaving_out_each_student(result):
    rows = result.predictions.query("seed == 0")
    rows = rows[LOG["school"][rows["row"]].to_numpy() == "north"]
    without = [
        rows[rows["user_id"] != each].groupby("model").apply(auc_within_folds).diff()["pfa"]
        for each in rows["user_id"].unique()
    ]
    error = np.sqrt((len(without) - 1) * np.var(without))
    gain = result.by("school").table.loc["north", "best_lr"]
    answers = rows["user_id"].value_counts().to_numpy()
    margin = student_t.ppf(0.975, answers.sum() ** 2 / (answers**2).sum() - 1) * error
    assert gain["gain_high"] - gain["gain"] == pytest.approx(margin)


def test_slices_are_saved_by_name_and_only_ordered_ones_are_joined_by_a_line(result, tmp_path):
    result.save(tmp_path, slices="history")
    assert (tmp_path / "slices-1.tex").read_text() == result.by("history").to_latex()
    styles = [result.by(column).plot().axes[0].lines[0].get_linestyle() for column in ("history", "school")]
    assert styles == ["-", "None"]


def test_the_spread_over_folds_leaves_out_a_fold_with_no_auc():
    tested = compare("pfa", LOG, split=ByStudent(3), fold=0, seeds=1).predictions["user_id"]
    log = LOG.assign(correct=LOG["correct"].mask(LOG["user_id"].isin(tested), 1))
    found = cross_validate(KnowledgeTracer("pfa"), log, folds=3, jobs=1)
    none, *aucs = (fold["auc"] for fold in found["folds"])
    assert np.isnan(none) and found["auc_std"] == pytest.approx(np.std(aucs, ddof=1))


def test_a_runs_message_names_its_log_and_share(caplog):
    with caplog.at_level("INFO", "goodfast"):
        compare("pfa", {"a": LOG, "b": LOG[:500]}, train_share=0.5, fold=0, **QUICK)
    assert "('pfa' on b, 50%, seed 0, fold 0)" in caplog.text


def test_a_questions_frequency_is_counted_in_training():
    log = LOG.assign(fold=np.select([LOG["student"] < 25, LOG["student"] < 30], ["train", "valid"], "test"))
    result = compare("pfa", log, split=Given("fold"), seeds=1)
    counts = log.dropna(subset="correct").query("fold == 'train'")["question_id"].value_counts()
    frequent = result.predictions["question_id"].map(counts) >= 15
    answers = result.by("question_frequency", bins=[15]).table["answers"].tolist()
    assert answers == [(~frequent).sum(), frequent.sum()]


def test_a_learning_curve_tests_the_same_answers(result):
    curve = compare(["pfa", "best_lr"], LOG, train_share=[1, 0.25], keep_models=True, **QUICK)
    assert curve.table.loc[1.0]["auc"].tolist() == pytest.approx(result.table["auc"].tolist())
    small, whole = (rows["row"].tolist() for _, rows in curve.predictions.groupby("train_share"))
    assert small == whole
    assert [len(curve.model("pfa", train_share=share).fitted.record) for share in (0.25, None)] == [4, 16]
    assert (
        "| 25% | pfa |" in curve.to_markdown()
        and image(curve.plot(), "png")
        and image(curve.plot_calibration(), "png")
    )


def test_another_tools_predictions_get_the_same_test(result):
    theirs = result.predictions.query("model == 'best_lr' and seed == 0")[["row", "correct", "probability"]]
    table = result.with_predictions("other", theirs[::-1]).table
    columns = ["auc", "kl", "gain", "gain_low", "gain_high", "answers"]
    assert table.loc["other", columns].tolist() == pytest.approx(table.loc["best_lr", columns].tolist())
    for wrong, message in [
        (theirs[1:], "1 test answers of fold 0 have none"),
        (pd.concat([theirs, theirs[:1]]), "predicted twice"),
        (pd.concat([theirs, theirs[:1].assign(row=3)]), "not tested, such as row 3"),
        (theirs.assign(correct=1 - theirs["correct"]), "another mark"),
        (theirs.assign(probability=2.0), "from 0 to 1"),
    ]:
        with pytest.raises(DataError, match=message):
            result.with_predictions("other", wrong)


def test_the_wide_table_marks_the_best_and_the_significant():
    result = compare(["pfa", "irt"], {"a_1": LOG, "b": LOG[LOG["student"] > 10]}, **QUICK)
    rows = result.predictions.query("model == 'pfa'")
    result = result.with_predictions("oracle", rows.assign(probability=rows["correct"]))
    latex, aucs = result.to_latex(layout="wide"), result.runs.query("log == 'a_1' and model == 'pfa'")["auc"]
    assert r"Model & a\_1 & b \\" in latex and f"pfa & {aucs.mean():.4f} $\\pm$ {aucs.std():.4f} & " in latex
    assert latex.count(r"\textbf") == latex.count(r"\textbf{1.0000 $\pm$ 0.0000}$^\uparrow$") == 2
    assert latex.isascii() and "oracle: predictions from another tool" in latex


def test_calibration_follows_from_the_predictions(result):
    rows, bins = result.predictions.query("model == 'pfa'"), result.calibration.query("model == 'pfa'")
    means = [np.average(bins[column], weights=bins["answers"]) for column in ("predicted", "observed")]
    assert len(bins) == 10 and means == pytest.approx([rows["probability"].mean(), rows["correct"].mean()])


def test_repeats_are_scored_apart_unless_the_protocol_scores_them():
    log = goodfast.simulate(30, 20, 200).assign(
        correct=lambda f: np.random.default_rng(0).integers(2, size=len(f))
    )
    log = log.drop_duplicates(["user_id", "question_id"]).drop(columns="elapsed_ms")
    log["timestamp"] = log.index * 60_000 + 10**12
    twice = pd.concat([log, log.assign(timestamp=log["timestamp"] + 3000)], ignore_index=True)
    full, paper, every = (
        compare("best_lr", twice, **QUICK, **how)
        for how in ({}, {"protocol": "paper"}, {"repeats": "answers"})
    )
    row = full.table.loc["best_lr"]
    assert row["answers"] == row["repeats"] == len(log) and row["auc"] < 0.58 and row["repeat_auc"] > 0.85
    assert f"{len(log)}. To score every row, pass --repeats answers" in full.method
    assert every.table["answers"].item() == 2 * len(log) and "epeats" not in every.method
    assert f"{paper.table['repeats'].item()} of {paper.table['answers'].item():,} answers" in paper.method
    assert paper.table["auc"].item() > 0.65
    scores = cross_validate(KnowledgeTracer("best_lr"), twice, folds=2, jobs=1)
    assert all(scores[key] == pytest.approx(row[key]) for key in ("auc", "repeats", "repeat_auc"))


def test_a_test_log_of_whole_histories_is_scored_on_its_new_answers():
    log = LOG.dropna(subset="correct").sort_values("timestamp", ignore_index=True)
    early = log[log.groupby("user_id").cumcount() < 6]
    result = compare("pfa", early, split=Given(None, log), seeds=1)
    assert len(result.predictions) > 100 and not result.predictions["row"].isin(early.index).any()
    assert "left out as they are in the training log" in result.method
    with pytest.raises(DataError, match="are in the training log too"):
        compare("pfa", log, split=Given(None, log), seeds=1)
    others = compare("pfa", early, split=Given(None, log), seeds=1, trained_on="none")
    assert len(others.predictions) == goodfast.read_log(log).scored.sum()


def test_the_caption_says_when_a_split_divides_copied_students():
    log = goodfast.simulate(20, 150, 400).assign(fold="train")
    copy = log[log["user_id"] == log["user_id"].mode()[0]].assign(user_id="copy", fold="test")
    both, note = pd.concat([log, copy]), "a copy in training, which can inflate scores: 1."
    assert note in compare("pfa", both, split=Given("fold"), seeds=1).method
    assert note in compare("pfa", log, split=Given(None, copy), seeds=1).method
    assert "a copy" not in compare("pfa", both, **QUICK).method


def test_the_caption_names_pretraining_the_epoch_limit_and_the_date():
    since = pd.Timestamp(LOG["timestamp"].median(), unit="ms").ceil("D")
    models = [KnowledgeTracer(progress=False), KnowledgeTracer("dkt", epochs=1, d_model=4, progress=False)]
    method = compare(models, LOG, split=ByTime(since.value // 10**6), seeds=1, jobs=1).method
    assert (
        f"the answers since {since:%Y-%m-%d}," in method and "tally started from weights pretrained" in method
    )
    assert "might have improved further: 1 of 1 for dkt." in method


def test_the_validation_students_teach_no_model_and_do_not_follow_the_seed():
    models = [KnowledgeTracer(name, epochs=1, progress=False) for name in ("tally", "best_lr")]
    result = compare(models, LOG, fold=0, keep_models=True, **QUICK | {"seeds": 2})
    ids = pd.Index(LOG["user_id"].unique())
    taught = [
        result.model(name, 0, seed).fitted.record.find(ids) >= 0
        for name in ("tally", "best_lr")
        for seed in (0, 1)
    ]
    assert (np.array(taught) == taught[0]).all()
    held = LOG["user_id"].isin(ids[~taught[0]]) & ~LOG["user_id"].isin(result.predictions["user_id"])
    again = compare(
        models, LOG.assign(correct=LOG["correct"].mask(held, 1 - LOG["correct"])), fold=0, **QUICK
    )
    assert (
        held.any()
        and again.predictions["probability"].tolist()
        == result.predictions.query("seed == 0")["probability"].tolist()
    )
