"""scikit-learn's models, as skl2onnx exports them, against scikit-learn itself."""

from typing import Any

import numpy as np
import pytest
import skl2onnx
from sklearn import (
    compose,
    decomposition,
    ensemble,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import quadrel

X = np.random.default_rng(0).standard_normal((260, 5)).astype(np.float32)
X[:, 4] = np.floor(X[:, 4]).clip(-2, 1)
SIGNAL = X[:, 0] + X[:, 1] * X[:, 2] + X[:, 4] / 2
TRAIN, TEST = slice(200), slice(200, None)

CLASSIFIERS = [
    make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
    linear_model.SGDClassifier(loss="log_loss", random_state=0),
    svm.LinearSVC(),
    svm.SVC(),
    tree.DecisionTreeClassifier(random_state=0),
    ensemble.RandomForestClassifier(15, random_state=0),
    ensemble.ExtraTreesClassifier(15, random_state=0),
    ensemble.GradientBoostingClassifier(n_estimators=15, random_state=0),
    ensemble.AdaBoostClassifier(n_estimators=5, random_state=0),
    naive_bayes.GaussianNB(),
    neighbors.KNeighborsClassifier(1),
    neural_network.MLPClassifier(8, solver="lbfgs", tol=0.1, random_state=0),
]
REGRESSORS = [
    linear_model.Ridge(),
    svm.SVR(),
    svm.LinearSVR(C=0.1, random_state=0),
    tree.DecisionTreeRegressor(random_state=0),
    ensemble.RandomForestRegressor(15, random_state=0),
    ensemble.GradientBoostingRegressor(n_estimators=15, random_state=0),
]
TRANSFORMERS = [
    preprocessing.MinMaxScaler(),
    preprocessing.RobustScaler(),
    preprocessing.Normalizer(),
    preprocessing.Binarizer(),
    preprocessing.PolynomialFeatures(),
    preprocessing.KBinsDiscretizer(encode="onehot-dense", strategy="uniform"),
    impute.SimpleImputer(missing_values=-1.0),
    decomposition.PCA(3),
    compose.make_column_transformer(
        (preprocessing.MaxAbsScaler(), [0, 2]),
        (preprocessing.OneHotEncoder(sparse_output=False), [4]),
    ),
]


def name(model: Any) -> str:
    return type(model).__name__


def results(model: Any, **options: Any) -> list[np.ndarray]:
    exported = skl2onnx.to_onnx(model, X[:1], options=options or None)
    return quadrel.InferenceSession(exported).run(None, {"X": X[TEST]})


@pytest.mark.parametrize("edges", [[0], [-0.7, 0.3]], ids=["two classes", "three classes"])
@pytest.mark.parametrize("model", CLASSIFIERS, ids=name)
def test_classifiers(model: Any, edges: list[float]) -> None:
    model = clone(model).fit(X[TRAIN], np.digitize(SIGNAL[TRAIN], edges) * 3 + 2)
    has_probabilities = hasattr(model, "predict_proba")
    labels, scores = results(model, **({} if name(model) == "LinearSVC" else {"zipmap": False}))
    np.testing.assert_array_equal(labels, model.predict(X[TEST]))
    if has_probabilities:
        np.testing.assert_allclose(scores, model.predict_proba(X[TEST]), atol=1e-5)


@pytest.mark.parametrize("model", REGRESSORS, ids=name)
def test_regressors(model: Any) -> None:
    model.fit(X[TRAIN], SIGNAL[TRAIN])
    np.testing.assert_allclose(results(model)[0][:, 0], model.predict(X[TEST]), atol=1e-5)


@pytest.mark.parametrize("model", TRANSFORMERS, ids=name)
def test_transformers(model: Any) -> None:
    model.fit(X[TRAIN])
    np.testing.assert_allclose(results(model)[0], model.transform(X[TEST]), atol=1e-5)


def test_the_default_export_of_a_classifier_is_refused_with_advice() -> None:
    model = linear_model.LogisticRegression().fit(X, (SIGNAL > 0).astype(int))
    with pytest.raises(quadrel.Unsupported, match="'zipmap': False"):
        results(model)
