"""scikit-learn's linear models and MLPs, alone and in pipelines, as skl2onnx writes them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from case import Array, Case
from skl2onnx import to_onnx
from sklearn import decomposition, ensemble, impute, linear_model, neural_network, preprocessing, svm, tree
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline

NAMES = ["idle", "run", "walk"]
RANDOM = np.random.default_rng(1)
ROWS = RANDOM.normal(1, 2, (120, 6)).astype(np.float32)
SCORES = ROWS @ RANDOM.normal(size=(6, 3))
TARGETS = {
    "two classes": (SCORES[:, 0] > 0).astype(np.int64),
    "three classes": SCORES.argmax(1) * 10 + 5,
    "named classes": np.array(NAMES)[SCORES.argmax(1)],
}


def fitted(label: str, model: Any, target: Array, rows: Array = ROWS, refusal: str = "", **options: bool) -> Case:
    converted = to_onnx(model.fit(rows, target), rows[:1], options=options or None)
    return Case(f"{model} {label} {options}", converted, [rows[:20]], refusal=refusal)


def cases() -> Iterator[Case]:
    for label, target in TARGETS.items():
        for classifier in (
            linear_model.LogisticRegression(),
            linear_model.SGDClassifier(loss="log_loss", random_state=1),
            linear_model.RidgeClassifier(),
            linear_model.Perceptron(),
            LinearDiscriminantAnalysis(),
            svm.LinearSVC(),
            neural_network.MLPClassifier((8, 5), max_iter=2000, tol=0.01, random_state=1),
        ):
            yield fitted(label, classifier, target)
        yield fitted(label, linear_model.LogisticRegression(), target, zipmap=False)
    for regressor in (linear_model.Ridge(), linear_model.Lasso(), neural_network.MLPRegressor(tol=1, random_state=1)):
        yield fitted("one target", regressor, SCORES[:, 0])
    yield fitted("three targets", linear_model.LinearRegression(), SCORES)
    yield fitted("float64", linear_model.LinearRegression(), SCORES, ROWS.astype(np.float64))

    target = TARGETS["three classes"]
    for step in (
        preprocessing.Binarizer(threshold=1),
        preprocessing.MaxAbsScaler(),
        preprocessing.MinMaxScaler(),
        preprocessing.Normalizer(),
        preprocessing.PolynomialFeatures(),
        preprocessing.RobustScaler(),
        preprocessing.StandardScaler(),
        decomposition.PCA(3),
        make_column_transformer((preprocessing.StandardScaler(), [0, 2]), remainder="passthrough"),
    ):
        yield fitted("", make_pipeline(step, linear_model.LogisticRegression(max_iter=1000)), target)
    with_gaps = np.where(ROWS > 3, np.nan, ROWS)
    yield fitted("", make_pipeline(impute.SimpleImputer(), linear_model.Ridge()), SCORES[:, 0], with_gaps)
    categories = (ROWS > 1).astype(np.int64) * 7
    yield fitted("", make_pipeline(preprocessing.OneHotEncoder(), linear_model.Ridge()), SCORES[:, 0], categories)

    yield fitted("", tree.DecisionTreeClassifier(), target, refusal="TreeEnsembleClassifier")
    yield fitted("", ensemble.RandomForestRegressor(3), SCORES[:, 0], refusal="TreeEnsembleRegressor")
