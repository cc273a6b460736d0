"""Files from each format version must load for ever. Never rewrite them; add new ones.

To store the models that the current version lacks, run from the repository's root:

    python -m tests.io.models.test_stored_files
"""

import json
from pathlib import Path

import numpy as np
import pytest

import hingemix as hm
from hingemix.io import Preparation, PreparedModel
from hingemix.io._data import Dataset, Layout, Split
from hingemix.io._models.files import FORMAT
from tests.io.models.zoo import NAMES, SIGNS, VALUES, ZOO, X, fitted, outputs

STORED = Path(__file__).parent / "stored"
CURRENT = STORED / f"version-{FORMAT}"
TABLE = Split(
    np.where(X > 2.3, np.nan, X),
    NAMES,
    {"soil": np.array(["clay", "sand", None, "peat", None] * 6)},
)
RAW = Split(
    TABLE.X,
    None,
    {
        "soil": np.array(["clay", " Clay", "sand", None, "sand"] * 5 + list("vwxyz"), object),
        "sown": np.array(
            [f"{k + 1}/{k % 12 + 1}/2020 {k % 24}:00" for k in range(28)] + [None] * 2
        ),
        "remark": np.array(
            [f"a {name} of age{k % 7} by road{k}" for k, name in enumerate(NAMES)], object
        ),
    },
    ("a", "b", "c"),
)


def prepared():
    data = Dataset(TABLE, feature_names=("a", "b", "c"), target_name="tree")
    preparation = Preparation.learn(data, scale="standard", fill=True, use_text=True)
    return PreparedModel(hm.SVC().fit(preparation.apply(TABLE), NAMES), preparation)


def logged():
    preparation = Preparation(Layout(3, ("a", "b", "c")), log_units=np.array([0.5, 0, 0.01]))
    mixture = hm.GaussianMixture(2, random_state=0).fit(preparation.apply(Split(X)))
    return PreparedModel(mixture, preparation)


def changed_after_fit(name, **parameters):
    return fitted(name)[0].set_params(**parameters)


#: By name: how to make the fitted model, and its rows.
OTHERS = {
    "prepared": (prepared, TABLE),
    "logged": (logged, X),
    "table_classes": (lambda: hm.TableModel(hm.LinearSVC(), calibrate=True).fit(RAW, NAMES), RAW),
    "table_two_classes": (lambda: hm.TableModel(hm.SVC(), calibrate=True).fit(RAW, SIGNS), RAW),
    "table_amounts": (lambda: hm.TableModel(hm.SVR(), calibrate=True).fit(RAW, 50 * VALUES), RAW),
    "svc_changed": (lambda: changed_after_fit("svc", kernel="poly", class_weight="balanced"), X),
    "mixture_changed": (lambda: changed_after_fit("mixture", covariance_type="diag"), X),
    "polynomial_map_changed": (lambda: changed_after_fit("polynomial_map", degree=4), X),
}


#: Of version 1 only: these follow their probabilities despite a class weight.
WEIGHTED = ("weighted_probability", "bagged_weighted_probability")


def rows_for(name):
    if name in WEIGHTED:
        return X
    return OTHERS[name][1] if name in OTHERS else ZOO[name]()[1]


@pytest.mark.parametrize("path", sorted(STORED.glob("*/*.hmx")), ids=lambda path: path.stem)
def test_a_stored_model_answers_as_when_it_was_saved(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    found = outputs(hm.load(path), rows_for(path.stem))
    for method, values in expected.items():
        if np.asarray(values).dtype.kind == "f":
            np.testing.assert_allclose(found[method][: len(values)], values, rtol=1e-6, atol=1e-9)
        else:
            assert found[method][: len(values)].tolist() == values


@pytest.mark.parametrize("name", WEIGHTED)
def test_an_old_weighted_classifier_keeps_its_rule_until_it_is_fitted_again(name, tmp_path):
    hm.save(hm.load(STORED / "version-1" / f"{name}.hmx"), tmp_path / "again.hmx")
    model = hm.load(tmp_path / "again.hmx")
    most_probable = model.classes_[model.predict_proba(X).argmax(axis=1)]
    assert model.predict(X).tolist() == most_probable.tolist()
    assert set(most_probable) == {-1, 1}
    assert set(model.fit(X, SIGNS).predict(X)) == {-1}


def test_every_kind_of_model_is_stored():
    assert {path.stem for path in CURRENT.glob("*.hmx")} >= {*ZOO, *OTHERS}


if __name__ == "__main__":
    for name in [*ZOO, *OTHERS]:
        if not (path := CURRENT / f"{name}.hmx").exists():
            model = OTHERS[name][0]() if name in OTHERS else fitted(name)[0]
            hm.save(model, path)
            answers = {k: v[:6].tolist() for k, v in outputs(model, rows_for(name)).items()}
            path.with_suffix(".json").write_text(json.dumps(answers) + "\n")
