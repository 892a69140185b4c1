from functools import partial

import numpy as np
import pandas as pd
import pytest
from exported import call_on_rows, load_c_library, load_python_module
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from vgp import GP, Expression, InputError, SymbolicRegressor, SymbolicTransformer, load
from vgp.tasks.feature_selection import FeatureSample, compute_cumulative_r2

RNG = np.random.default_rng(0)
X, X_TEST = RNG.uniform(1, 4, (2, 200, 4))
NAMES = ["flow rate", "b", "<c>", "d"]
make_transformer = partial(SymbolicTransformer, generations=8, random_state=0)


def compute_target(X):
    return X[:, 0] * X[:, 1] + 6 * X[:, 2] / X[:, 3]


Y = compute_target(X) + RNG.normal(0, 0.3, 200)


@pytest.fixture(scope="module")
def model():
    return make_transformer(n_components=5, max_correlation=0.7).fit(pd.DataFrame(X, columns=NAMES), Y)


@pytest.mark.slow
@parametrize_with_checks([SymbolicTransformer(generations=2)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_features_improve_a_linear_model():
    pipeline = make_pipeline(make_transformer(), LinearRegression()).fit(X, Y)
    assert (
        pipeline.score(X_TEST, compute_target(X_TEST))
        > 0.995
        > 0.95
        > LinearRegression().fit(X, Y).score(X_TEST, compute_target(X_TEST))
    )


def test_each_name_is_the_formula_of_its_column(model):
    frame = model.set_output(transform="pandas").transform(pd.DataFrame(X_TEST, columns=NAMES)[NAMES[::-1]])
    model.set_output(transform="default")
    assert frame.shape == (200, 5)
    for name in frame:
        np.testing.assert_array_equal(frame[name], Expression.parse(name, NAMES)(X_TEST))


def test_max_correlation_is_respected(model):
    assert np.abs(np.corrcoef(model.transform(X).T) - np.eye(5)).max() <= 0.7


def test_correlated_terms_are_merged_without_loss_of_accuracy():
    inputs = np.column_stack((X[:, 0], X[:, 0] + 0.05 * X[:, 1], X[:, 2]))
    y = 30 * inputs[:, 0] - 29 * inputs[:, 1] + inputs[:, 2] + np.random.default_rng(1).normal(0, 0.1, 200)
    options = {"operators": ["+", "*"], "generations": 12, "random_state": 0}
    features = SymbolicTransformer(**options).fit_transform(inputs, y)
    regression_r2 = SymbolicRegressor(**options).fit(inputs, y).score(inputs, y)
    assert LinearRegression().fit(features, y).score(features, y) > regression_r2 - 1e-3 > 0.99
    assert np.abs(np.atleast_2d(np.corrcoef(features.T)) - np.eye(features.shape[1])).max() <= 0.9


def test_pipeline_propagates_feature_names():
    pipeline = make_pipeline(StandardScaler(), make_transformer(generations=1)).fit(
        pd.DataFrame(X, columns=NAMES), X[:, 0]
    )
    assert pipeline.get_feature_names_out().tolist() == ["`flow rate`"]


def test_text_labels_give_features_for_a_classifier():
    def assign_labels(X):
        return np.where((X[:, 0] - 2.5) * (X[:, 1] - 2.5) > 0, "same", "opposite")

    pipeline = make_pipeline(make_transformer(generations=12), StandardScaler(), LogisticRegression()).fit(
        X, assign_labels(X)
    )
    assert pipeline.score(X_TEST, assign_labels(X_TEST)) > 0.85


@pytest.mark.parametrize(("inputs", "y"), [(X, np.ones(200)), (np.ones((200, 2)), Y), (X[:2], Y[:2])])
def test_degenerate_data_gives_one_feature(inputs, y, tmp_path):
    model = make_transformer(generations=1).fit(inputs, y)
    assert model.transform(inputs).shape == (len(inputs), 1)
    model.write_report(tmp_path / "report.html", (inputs, y))


def test_saved_models_and_exports_transform_identically(model, tmp_path):
    model.save(tmp_path / "model.json")
    loaded, expected = load(tmp_path / "model.json"), model.transform(X_TEST)
    assert (loaded.n_components, *loaded.get_feature_names_out()) == (5, *model.get_feature_names_out())
    np.testing.assert_array_equal(loaded.transform(X_TEST), expected)
    inputs = np.vstack((X_TEST, [1e308, 1e308, 1e308, 0]))
    with pytest.warns(UserWarning, match="not finite on 1 row"):
        expected = model.transform(inputs)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(load_python_module(model.to_python(), tmp_path)["transform"](inputs), expected)
    np.testing.assert_allclose(
        call_on_rows(load_c_library(model.to_c(), tmp_path).transform_row, inputs, 5)[1], expected
    )


@pytest.mark.parametrize("algorithm", ["terms", GP(population=60)])
def test_every_backend_finds_a_correlated_feature(backend, algorithm):
    features = make_transformer(algorithm, backend=backend, generations=3).fit_transform(X, X[:, 0] * X[:, 1])
    assert abs(np.corrcoef(features[:, 0], X[:, 0] * X[:, 1])[0, 1]) > 0.99


def test_report_scores_match_least_squares(model, tmp_path):
    weights, features, test_features = np.random.default_rng(2).random(200), model.transform(X), model.transform(X_TEST)
    expected = [
        LinearRegression().fit(features[:, :k], Y, weights).score(test_features[:, :k], compute_target(X_TEST))
        for k in range(1, 6)
    ]
    actual = compute_cumulative_r2(
        model.model_.formula_set, FeatureSample(X, Y, weights), FeatureSample(X_TEST, compute_target(X_TEST), None)
    )
    np.testing.assert_allclose(actual, expected)
    model.write_report(tmp_path / "report.html", (X, Y, weights), (X_TEST, compute_target(X_TEST)))
    page = (tmp_path / "report.html").read_text("utf-8")
    assert f"<b>{expected[-1]:.4g}</b>" in page and "<c>" not in page


@pytest.mark.parametrize("options", [{"n_components": 0}, {"n_components": 2.5}, {"max_correlation": 0}])
def test_invalid_options_raise(options):
    with pytest.raises(InputError, match=next(iter(options))):
        make_transformer(**options).fit(X, Y)
