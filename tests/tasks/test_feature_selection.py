import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from vgp import Expression
from vgp.tasks.feature_selection import FeatureSample, compute_cumulative_r2, select_features
from vgp.tasks.formula_set import FormulaSet

NAMES = list("abcdef")
VARIABLES = [Expression.parse(name, NAMES) for name in NAMES]
RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 6)) @ (np.eye(6) + 0.4 * RNG.normal(size=(6, 6)))
Y = X @ RNG.normal(size=6) + RNG.normal(size=200)
WEIGHTS = RNG.random(200)


@pytest.mark.parametrize("required", [[], [4]])
@pytest.mark.parametrize("class_count", [0, 3])
def test_selection_order_matches_greedy_least_squares(required, class_count):
    y = np.digitize(Y, [-1, 1]) if class_count else Y
    targets, expected = np.eye(3)[y] if class_count else y, list(required)

    def compute_r2(column):
        columns = X[:, [*expected, column]]
        return LinearRegression().fit(columns, targets, WEIGHTS).score(columns, targets, WEIGHTS)

    while len(expected) < 4:
        expected.append(max(set(range(6)) - set(expected), key=compute_r2))
    sample = FeatureSample(X, y, WEIGHTS, class_count)
    selected = select_features(sample, VARIABLES, [VARIABLES[index] for index in required], 4, 1.0)
    assert selected == [VARIABLES[index] for index in expected]


def test_constant_undefined_and_correlated_candidates_are_skipped():
    candidates = [Expression.parse(text, NAMES) for text in ("3", "log(b)", "a + 0.01*b", "2*a", "a")]
    assert select_features(FeatureSample(X, X[:, 0], None), candidates, [], 5, 0.9) == VARIABLES[:1]


def test_cumulative_r2_of_classes_matches_multi_output_least_squares():
    y = np.digitize(Y, [-1, 1])
    train, test, one_hot = slice(120), slice(120, None), np.eye(3)[y]
    expected = []
    for count in range(1, 7):
        predictions = LinearRegression().fit(X[train, :count], one_hot[train]).predict(X[test, :count])
        expected.append(1 - np.square(one_hot[test] - predictions).mean() / one_hot[test].var(axis=0).mean())
    samples = (FeatureSample(X[rows], y[rows], None, 3) for rows in (train, test))
    np.testing.assert_allclose(compute_cumulative_r2(FormulaSet(tuple(VARIABLES), (0.0,) * 6), *samples), expected)
