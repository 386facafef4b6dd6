import copy
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest

import tsrt
from tests.classify.shapes import CLASSES, trends
from tsrt import InputError, InputWarning
from tsrt.classify import fitting
from tsrt.classify.drawing import METHODS

pytest.importorskip("sklearn")
X, y = trends()
NEW = trends(seed=1)


@pytest.fixture
def make(swin):
    def make(model=swin, **options):
        return tsrt.ImageClassifier(model, **{"device": "cpu", "precision": "float32"} | options)

    return make


@pytest.mark.parametrize("family", ["vit", "mae", "swin", "simmim"])
@pytest.mark.parametrize("pooled", [True, False])
def test_each_backbone_learns_and_is_saved_whole(make, backbones, tmp_path, family, pooled):
    backbone = shutil.copytree(backbones[family], tmp_path / "backbone")
    classifier = make(backbone, pooled=pooled).fit(X, y)
    assert classifier.score(*NEW) == classifier.leave_one_out_score_ == 1
    classifier.save_pretrained(tmp_path / "saved")
    shutil.rmtree(backbone)
    loaded = tsrt.ImageClassifier.from_pretrained(tmp_path / "saved", "cpu", "float32")
    expected = classifier.predict_proba(NEW[0])
    assert loaded.classes_.tolist() == CLASSES
    np.testing.assert_array_equal(loaded.predict_proba(NEW[0]), expected)
    np.testing.assert_allclose(loaded.fit(X, y).predict_proba(NEW[0]), expected, atol=1e-5)


@pytest.mark.parametrize("methods", [*METHODS, ["gaf", "mvh", "line"]], ids=str)
def test_each_method_tells_slow_from_fast(make, methods):
    cycles = np.tile([16, 5], 12)
    noise = np.random.default_rng(0).normal(size=(24, 2, 64))
    waves = np.sin(2 * np.pi * np.arange(64) / cycles[:, None, None]) + noise / 20
    classifier = make(methods=methods, size=32).fit(waves[:12], cycles[:12])
    assert classifier.score(waves[12:], cycles[12:]) == 1


@pytest.mark.parametrize(
    "change", [np.negative, lambda x: x + 3, lambda x: 3 * x], ids=["sign", "level", "scale"]
)
def test_the_default_keeps_sign_level_and_scale(make, change):
    rising = trends(36)[0][2::3]
    cases, labels = np.stack([rising, change(rising)], 1).reshape(24, 2, -1), [0, 1] * 12
    assert make().fit(cases[:12], labels[:12]).score(cases[12:], labels[12:]) == 1


@pytest.mark.parametrize(("scale", "level"), [(1e-25, 0), (1e40, 0), (20, 1e9)])
def test_units_do_not_matter(make, scale, level):
    units = np.array([[scale], [1]])
    found = make().fit(X * units + level, y).predict_proba(NEW[0] * units + level)
    np.testing.assert_allclose(found, make().fit(X, y).predict_proba(NEW[0]), atol=1e-3)


def test_lengths_may_differ_and_a_case_does_not_depend_on_the_others(make):
    cases = [trends(length=20 + 7 * (index % 5), seed=index)[0][index] for index in range(18)]
    classifier = make().fit(cases, y)
    assert classifier.score(*NEW) == 1
    together = classifier.predict_proba(cases)
    alone = np.concatenate([classifier.predict_proba([case]) for case in cases])
    np.testing.assert_allclose(together, alone, atol=1e-5)
    padded = [np.pad(c, [(0, 0), (0, 60 - c.shape[1])], constant_values=np.nan) for c in cases]
    np.testing.assert_array_equal(classifier.predict_proba(np.array(padded)), together)


def test_missing_values_are_bridged(make):
    classifier, gappy = make().fit(X, y), NEW[0].copy()
    gappy[..., 3:-1:2] = np.nan
    gappy[0, 0, 4], gappy[1, 1] = np.inf, np.nan
    with pytest.warns(InputWarning, match="1 infinite"), pytest.warns(match="flat. Cases: 1"):
        assert classifier.score(gappy, NEW[1]) == 1


def test_constant_cases_and_single_steps(make):
    levels = np.repeat([[1.0], [2.0]], 3, 0) * np.ones(10)
    classifier = make(methods=METHODS).fit(levels, list("aaabbb"))
    assert classifier.predict([[2.0] * 2, [1.0] * 30]).tolist() == ["b", "a"]
    for point in [2.0], [np.nan, 2.0, np.nan]:
        with pytest.raises(InputError, match="Case 1 has only one step"):
            classifier.predict([[1.0] * 30, point])
    for column in np.ones((30, 1)), np.ones((1, 30, 1)):
        with pytest.raises(InputError, match="Time is the last axis"):
            classifier.predict(column)
    same = make().fit(np.ones((6, 10)), list("aabbbb"))
    assert same.predict(levels).tolist() == ["b"] * 6


def test_many_channels_become_a_few_components(make):
    def sensors(seed):
        signal, labels = trends(channels=1, seed=seed)
        noise = np.random.default_rng(seed).normal(size=(18, 200, 40)) / 10
        return signal * np.linspace(-50, 50, 200)[:, None] + noise, labels

    classifier = make(max_channels=3).fit(*sensors(0))
    assert (classifier.n_channels_, classifier.n_images_) == (200, 10)
    assert classifier.score(*sensors(1)) == 1


@pytest.mark.parametrize(
    "labels",
    [y.tolist(), pd.Series(y, index=range(5, 23), dtype="category"), y == "up", np.arange(18) % 3],
    ids=["list", "categories", "booleans", "integers"],
)
def test_labels_keep_their_type(make, tmp_path, labels):
    make().fit(pd.DataFrame(X[:, 0]), labels).save_pretrained(tmp_path)
    found = tsrt.ImageClassifier.from_pretrained(tmp_path).predict(X[:, 0].tolist()).tolist()
    assert repr(found) == repr(np.asarray(labels).tolist())


def test_labels_that_look_like_ids_get_a_warning(make):
    with pytest.warns(InputWarning, match="a class of its own"):
        assert make().fit(X[:3], [7, 8, 9]).predict(X[:3]).tolist() == [7, 8, 9]


def test_works_inside_scikit_learn(make):
    from sklearn.base import clone, is_classifier
    from sklearn.exceptions import NotFittedError
    from sklearn.model_selection import GridSearchCV, cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    assert is_classifier(make())
    assert cross_val_score(make(), list(X), y, cv=3).tolist() == [1, 1, 1]
    pipeline = make_pipeline(FunctionTransformer(np.negative), make())
    grid = {"imageclassifier__methods": ["gaf", "area"]}  # a GAF loses the sign
    search = GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss").fit(X, y)
    classifier = search.best_estimator_[-1]
    assert classifier.methods == "area"
    for twin in copy.deepcopy(classifier), pickle.loads(pickle.dumps(classifier)):  # as n_jobs does
        np.testing.assert_allclose(twin.predict_proba(X), classifier.predict_proba(X), atol=1e-6)
    assert not hasattr(clone(classifier), "classes_")
    with pytest.raises(NotFittedError):
        clone(classifier).predict(X)


@pytest.mark.parametrize(
    ("cases", "labels", "options", "message"),
    [
        (X, ["up"] * 18, {}, "only one class, 'up'"),
        (X, y[:5], {}, "for 18 cases"),
        (X, None, {}, "y must be"),
        (X, [1, "a"] * 9, {}, "all text or all numbers"),
        (X, ["a", None, "b"] * 6, {}, "Case 1 has no label"),
        (X, np.linspace(0, 1, 18), {}, "continuous"),
        ([X[0], X[1, :1]], [0, 1], {}, "Case 1 has 1 channel, and case 0 has 2"),
        ([X[0], X[1] * np.nan], [0, 1], {}, "Case 1 has no values"),
        ([[], [1, 2]], [0, 1], {}, "Case 0 has no values"),
        (X[:, 0, :, None], y, {}, "Time is the last axis"),
        (X[:, None], y, {}, r"a case is \[time\]"),
        (X[0, 0], y, {}, r"pass \[values\]"),
        ([["a", "b"]] * 18, y, {}, "not an array of real numbers"),
        ([], [], {}, "X is empty"),
        (X * 1e200, y, {}, "Divide"),
        (X, y, {"methods": "gram"}, "no method 'gram'"),
        (X, y, {"methods": []}, "no method"),
        (X, y, {"size": 31}, "multiples of"),
        (X, y, {"size": 10**6}, "size must be at most"),
        (X, y, {"layers": 5}, "layers must be at most 4"),
        (X, y, {"max_channels": 0}, "max_channels must be at least 1"),
        (X, y, {"precision": "half"}, "precision must be"),
        (X, y, {"model": 3}, "a hub name or a folder"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused(make, cases, labels, options, message):
    with pytest.raises(InputError, match=message):
        make(**options).fit(cases, labels)


def test_a_fitted_one_refuses_what_does_not_match(make, swin, monkeypatch):
    classifier = make().fit(X, y)
    with pytest.raises(InputError, match="1 channel, and the classifier was fitted on 2"):
        classifier.predict(X[:, 0])
    with pytest.raises(InputError, match="text for text"):
        classifier.score(X, np.arange(18))
    with pytest.raises(InputError, match="holds another model"):
        classifier.save_pretrained(swin)
    monkeypatch.setattr(fitting, "MAX_CASES", 10)
    with pytest.raises(InputError, match="at most 10"):
        classifier.fit(X, y)
