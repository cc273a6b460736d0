"""`TableModel` against scikit-learn's own steps, and on tables as people have them."""

import pickle
import unicodedata

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import hingemix as hm
from hingemix import TableModel

WORDS = np.array(["good", "bad", "fine", "slow", "quick", "cheap", "dear", "new", "old", "red"])


def sales(n=120, seed=0):
    """A table, an amount and a class."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "area": rng.normal(80, 20, n).round(1),
            "town": rng.choice(["Oslo", "Bergen", "Tromsø"], n),
            "rooms": rng.integers(1, 6, n).astype(float),
        }
    )
    price = 3000 * table.area + 5e4 * (table.town == "Oslo") + rng.normal(0, 2e4, n)
    table.loc[rng.random(n) < 0.1, "rooms"] = np.nan
    return table, price, np.where(price > 2.7e5, "dear", "cheap")


def pipeline(estimator):
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), ["area", "rooms"]
    return make_pipeline(make_column_transformer(numbers, (OneHotEncoder(), ["town"])), estimator)


@parametrize_with_checks([TableModel(hm.LinearSVC()), TableModel(hm.SVR(), calibrate=True)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_it_is_scikit_learns_pipeline_with_a_scaled_target():
    (table, price, _), (new, new_price, _) = sales(), sales(seed=1)
    peer = TransformedTargetRegressor(pipeline(svm.SVR(tol=1e-7)), transformer=StandardScaler())
    model = TableModel(hm.SVR(tol=1e-7)).fit(table, price)
    assert_allclose(model.predict(new), peer.fit(table, price).predict(new), rtol=1e-5)
    assert model.score(new, new_price) == pytest.approx(peer.score(new, new_price), abs=1e-5)
    assert is_regressor(model) and model.certificate_.converged
    assert not hasattr(model.estimator, "certificate_") and model.n_features_in_ == 3


def test_every_form_of_table_gives_the_same_answers():
    polars = pytest.importorskip("polars")
    table, _, y = sales()
    table = table.assign(
        sold=pd.date_range("2020-01-01", periods=len(table), freq="5D"), new=table.area > 80
    )
    model = TableModel(hm.SVC()).fit(table, y)
    expected = model.decision_function(table)
    other = polars.from_pandas(table)
    for form in (
        other.with_columns(
            polars.col("sold").dt.date(), polars.col("town").cast(polars.Categorical)
        ),
        table.convert_dtypes(),
        table.astype({"town": "category", "sold": str}),
        table.to_dict("list"),
        table.to_dict("records"),
        table.to_numpy(),
    ):
        assert_allclose(model.decision_function(form), expected)
        assert_allclose(clone(model).fit(form, y).decision_function(form), expected)
    assert_allclose(
        model.decision_function(table.iloc[:, ::-1].rename(columns=str.upper)), expected
    )
    for row in table.iloc[7].to_dict(), table.iloc[7], other.row(7, named=True):
        assert_allclose(model.decision_function(row), expected[7:8])


def test_scikit_learns_tools_take_it():
    table, _, y = sales()
    model = TableModel(hm.SVC(tol=1e-7))
    scores = cross_val_score(model, table, y, scoring="roc_auc")
    assert_allclose(
        scores, cross_val_score(pipeline(svm.SVC(tol=1e-7)), table, y, scoring="roc_auc")
    )
    found = permutation_importance(model.fit(table, y), table, y, n_repeats=3, random_state=0)
    assert found.importances_mean.argmax() == 0 and is_classifier(model)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(table), model.predict(table))
    assert TableModel(LogisticRegression()).fit(table, y).predict_proba(table).shape == (120, 2)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("scoring", ["roc_auc", "neg_mean_absolute_error", "r2"])
def test_a_search_learns_the_preparation_inside_each_fold(scoring, kernel):
    table, price, y = sales(60)
    # One fold's outlier would change the other folds' scaling.
    table.loc[0, "rooms"] = 400
    kinds, y = ((hm.SVCCV, hm.SVC), y) if scoring == "roc_auc" else ((hm.SVRCV, hm.SVR), price)
    fixed, cv = {"kernel": kernel, "tol": 1e-6}, KFold(3)
    found = TableModel(kinds[0]([0.3, 3], [0.2], cv, scoring=scoring, **fixed)).fit(table, y)
    single = TableModel(kinds[1](gamma=0.2, **fixed))
    peer = GridSearchCV(single, {"estimator__C": [0.3, 3]}, cv=cv, scoring=scoring).fit(table, y)
    key = "mean_test_score"
    assert_allclose(found.cv_results_[key], peer.cv_results_[key], rtol=1e-3)
    if scoring == "r2":
        leaky = clone(found.estimator).fit(found.transform(table), (y - y.mean()) / y.std(ddof=0))
        assert not np.allclose(leaky.cv_results_[key], peer.cv_results_[key], rtol=1e-2)


def test_threads_that_share_a_prepared_fold_give_the_same_scores():
    table, _, y = sales(90)
    searches = (hm.SVCCV(2, 3, cv=5, scoring="roc_auc", n_jobs=n_jobs) for n_jobs in (1, 2, 4))
    alone, *shared = (TableModel(search).fit(table, y).cv_results_ for search in searches)
    for results in shared:
        for key in (f"split{fold}_test_score" for fold in range(5)):
            assert results[key].tolist() == alone[key].tolist()


def test_spellings_are_joined_and_rare_values_pooled():
    towns = ["Malmö"] * 20 + ["MALMÖ ", unicodedata.normalize("NFD", "malmö")] + ["Lund"] * 20
    model = TableModel(hm.SVC()).fit({"town": [*towns, "a", "b", "c", " "]}, np.arange(46) % 2)
    assert list(model.get_feature_names_out()) == ["town=Lund", "town=Malmö", "town:rare"]
    assert any("'MALMÖ '" in note for note in model.notes_)
    with pytest.warns(UserWarning, match="count as rare: 'Oslo'"):
        found = model.transform({"town": [" lund", "malmÖ", "B", "Oslo", None]})
    assert found.tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 1], [0, 0, 0]]
    letters = TableModel(hm.SVC()).fit({"key": list("abcdeABCDE") * 2}, np.arange(20) % 2)
    assert len(letters.get_feature_names_out()) == 10


def test_free_text_is_tf_idf(tmp_path):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(WORDS, 5)) for _ in range(80)]
    model = TableModel(hm.LinearSVC()).fit({"review": texts}, ["good" in text for text in texts])
    hm.save(model, tmp_path / "model.hmx")
    new = ["GOOD, quick and unheard-of", "bad", None]
    expected = TfidfVectorizer().fit(texts).transform([text or "" for text in new]).toarray()
    for one in model, hm.load(tmp_path / "model.hmx"):
        assert_allclose(one.transform({"review": new}).toarray(), expected)
        assert one.predict({"review": new}).tolist() == [True, False, False]


DAYS = pd.date_range("2019-03-01 06:00", periods=60, freq="13D")


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%d.%m.%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d-%b-%y %H:%M",
        "%B %d, %Y %H:%M",
    ],
)
def test_dates_become_a_trend_and_a_season(form):
    model = TableModel(hm.LinearSVR()).fit({"day": DAYS.strftime(form)}, np.arange(60))
    days = (DAYS - pd.Timestamp(0)) / pd.Timedelta(days=1)
    angles = 2 * np.pi * days / 365.2425
    trend = np.linspace(-1, 1, 60) * np.sqrt(3)
    expected = np.column_stack([trend, np.sqrt(2) * np.sin(angles), np.sqrt(2) * np.cos(angles)])
    for cells in DAYS.strftime(form), DAYS, DAYS.tz_localize("UTC").tz_convert("Asia/Kolkata"):
        assert_allclose(model.transform({"day": cells}), expected, atol=1e-9)
    with pytest.warns(UserWarning, match="not dates.*'soon'"):
        assert not model.transform({"day": [None, "soon"]}).any()


def test_a_date_that_reads_in_two_ways_is_refused():
    table, y = {"day": ["01/02/2020", "03/02/2020", "04/05/2020", "12/05/2020"]}, [1, 2, 3, 4]
    with pytest.raises(ValueError, match=r"'day' .* --date-order dmy"):
        TableModel(hm.SVR()).fit(table, y)
    model = TableModel(hm.SVR(), date_order="mdy").fit(table, y)
    assert_array_equal(model.transform({"day": "2020-01-02"}), model.transform(table)[:1])
    with pytest.raises(ValueError, match="'25/02/2020', which is no date in the order mdy"):
        model.predict({"day": "25/02/2020"})
    assert TableModel(hm.SVR(), text="Day").fit(table, y).transform(table).shape == (4, 4)


def test_an_identifier_is_known_in_one_case_too():
    numbers = np.arange(40) * 7919
    table = {"CUSTOMERID": numbers, "orderno": numbers, "paid": numbers}
    model = TableModel(hm.LinearSVR()).fit(table, np.arange(40))
    assert list(model.get_feature_names_out()) == ["paid"]


def test_identifiers_are_left_out_and_amounts_in_text_are_numbers():
    table, _, y = sales()
    wide = table.assign(
        customerID=np.arange(120) + 500,
        code=[f"K{k}" for k in range(120)],
        area=[" ", *table.area[1:].astype(str)],
    )
    model = TableModel(hm.SVC()).fit(wide, y)
    assert model.notes_[0] == "Left out, as identifiers: 'customerID', 'code'."
    assert list(model.get_feature_names_out()[:3]) == ["area", "rooms", "town=Bergen"]
    assert_array_equal(model.predict(wide[list(table)]), model.predict(wide))
    kept = TableModel(hm.SVC(), drop_identifiers=False).fit(wide, y)
    assert "customerID" in kept.get_feature_names_out()


@pytest.mark.parametrize(("n_classes", "class_weight"), [(2, "balanced"), (2, None), (3, None)])
def test_probabilities_are_calibrated_to_the_data_as_they_are(n_classes, class_weight):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2))
    odds = np.exp(np.column_stack([0 * X[:, 0], 1.5 * X[:, 0] - 2.5, X[:, 1] - 1])[:, :n_classes])
    truth = odds / odds.sum(axis=1, keepdims=True)
    y = (rng.random((3000, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    estimator = hm.LinearSVC(class_weight=class_weight)
    model = TableModel(estimator, calibrate=True).fit(X, y)
    found, predicted = model.predict_proba(X), model.predict(X)
    assert np.abs(found - truth).mean() < 0.03
    expected = found.argmax(axis=1) if class_weight is None else model.decision_function(X) > 0
    assert_array_equal(predicted, expected)
    assert class_weight is None or predicted.mean() > 2 * y.mean()
    assert model.score(X, y) == np.mean(predicted == y)


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_cover_new_rows(coverage):
    (table, price, _), (new, new_price, _) = sales(800), sales(4000, seed=1)
    # So flexible a model has far smaller errors on its training rows.
    model = TableModel(hm.SVR(C=30, gamma=10), calibrate=True).fit(table, price)
    lower, upper = model.predict_interval(new, coverage).T
    # The folds' models saw fewer rows, so the intervals may be a little too wide.
    assert -0.03 < np.mean((lower <= new_price) & (new_price <= upper)) - coverage < 0.1
    with pytest.raises(ValueError, match=r"at most 0\.997"):
        model.predict_interval(new, 0.999)


@pytest.mark.parametrize(
    "estimator",
    [hm.SVR(), hm.LinearSVR(), hm.SVC(), hm.LinearSVC(), hm.SVCCV(2, 2, 2), hm.SVRCV(2, 2, 2)],
    ids=repr,
)
def test_explanations_are_by_column_and_add_up(estimator):
    table, price, y = sales(60)
    model = TableModel(estimator, calibrate=True).fit(
        table, y if is_classifier(estimator) else price
    )
    answer = model.decision_function if is_classifier(model) else model.predict
    found = hm.explain(model, table[:4], background=table[10:30])
    assert found.feature_names == ["area", "rooms", "town"]
    assert_allclose(found.values.sum(axis=1) + found.base_values, answer(table[:4]))

    def worth(*columns):
        return answer(table[10:30].assign(**table.iloc[0][list(columns)])).mean()

    others = [((), 1 / 3), (("area",), 1 / 6), (("rooms",), 1 / 6), (("area", "rooms"), 1 / 3)]
    expected = sum(share * (worth("town", *rest) - worth(*rest)) for rest, share in others)
    assert found.values[0, 2] == pytest.approx(expected)


def test_a_search_over_table_models_is_explained_by_column():
    table, price, _ = sales(60)
    search = GridSearchCV(TableModel(hm.SVR()), {"estimator__C": [1, 3]}, cv=2).fit(table, price)
    found = hm.explain(search, table[:4], background=table[10:30])
    assert_allclose(found.values.sum(axis=1) + found.base_values, search.predict(table[:4]))


@pytest.mark.parametrize("estimator", [hm.SVC(), hm.SVCCV(2, 2, 2)], ids=repr)
def test_certify_does_not_judge_a_model_on_rows_that_it_never_saw_unscaled(estimator):
    X = 100 * np.random.default_rng(0).normal(size=(60, 2))
    model = TableModel(estimator).fit(X, y := X[:, 0] > 0)
    with pytest.raises(TypeError, match="scales or encodes"):
        hm.certify(model, X, y)
    assert hm.certify(model.estimator_, model.transform(X), y).converged


def test_a_saved_model_comes_back_whole(tmp_path):
    table, price, _ = sales()
    model = TableModel(hm.SVRCV([1, 3], [0.1], 2), scale="range", calibrate=True).fit(table, price)
    hm.save(model, tmp_path / "model.hmx")
    loaded = hm.load(tmp_path / "model.hmx")
    assert type(loaded) is TableModel and loaded.estimator is loaded.estimator_
    assert_array_equal(loaded.predict_interval(table), model.predict_interval(table))
    assert loaded.notes_ == model.notes_ and list(loaded.feature_names_in_) == list(table)
    assert_array_equal(clone(loaded).fit(table, price).predict(table), model.predict(table))


def test_a_refusal_has_all_its_causes_and_changes_nothing():
    table, _, y = sales()
    model = TableModel(hm.SVC()).fit(table, y)
    expected = model.predict(table)
    with pytest.raises(ValueError, match=r"missing: 'town'.*'area' must be.*'rooms' must be"):
        model.predict({"area": "big", "rooms": "few"})
    with pytest.raises(ValueError, match="1 of its rows have no target"):
        model.fit(table[["area"]], [None, *y[1:]])
    assert_array_equal(model.predict(table), expected)


@pytest.mark.parametrize(
    ("spell", "unit"),
    [
        ("${:,.2f}".format, 1),
        ("{:.2f}%".format, 0.01),
        (lambda value: f"{value:.2f} €".replace(".", ","), 1),
        (lambda value: pd.Timedelta(seconds=value), 1),
        (lambda value: pd.Timedelta(seconds=value).to_pytimedelta(), 1),
        (lambda value: pd.Timedelta(seconds=value).to_timedelta64(), 1),
    ],
)
def test_formatted_amounts_and_durations_are_numbers(spell, unit):
    amounts = np.random.default_rng(0).uniform(10, 3000, 60).round(2)
    written = pd.DataFrame({"amount": [spell(amount) for amount in amounts]})
    model = TableModel(hm.LinearSVC(), scale="none").fit(written, amounts > 1500)
    assert_allclose(model.transform(written)[:, 0], unit * amounts)
    assert_allclose(model.transform({"amount": spell(1234.5)}), [[unit * 1234.5]])
    with pytest.raises(ValueError, match="'amount' must be one column of numbers"):
        model.predict({"amount": "$1,234"})


@pytest.mark.parametrize("form", ["%H:%M", "%H:%M:%S", "%I:%M %p", None])
def test_times_without_a_date_become_the_time_of_day(form):
    minutes = np.random.default_rng(0).integers(0, 24 * 60, 200)
    times = pd.to_datetime(minutes, unit="m")
    table = pd.DataFrame({"at": times.strftime(form) if form else times.time})
    model = TableModel(hm.SVC()).fit(table, np.abs(minutes - 720) < 360)
    assert list(model.get_feature_names_out()) == ["at:trend", "at:sin(day)", "at:cos(day)"]
    expected = 2**0.5 * np.cos(2 * np.pi * minutes / (24 * 60))
    assert_allclose(model.transform(table)[:, 2], expected, atol=1e-9)


@pytest.mark.parametrize("spell", [int, "C{}".format])
def test_identifiers_that_repeat_are_named_and_long_ones_are_left_out(spell):
    table, _, labels = sales()
    table["customer_id"] = [spell(k // 4) for k in range(len(table))]
    table["shop_id"] = [spell(k % 3) for k in range(len(table))]
    table["id"] = 2**60 + np.arange(len(table))
    notes = " ".join(TableModel(hm.LinearSVC()).fit(table, labels).notes_)
    assert "identifiers that repeat: 'customer_id'." in notes
    assert "Left out, as identifiers: 'id'." in notes
