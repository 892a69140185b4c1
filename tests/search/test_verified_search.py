"""Row samples that include the rare rows."""

from dataclasses import replace

import numpy as np
import pytest

import vgp
from vgp.search.sampling import subsample_problem
from vgp.tasks.settings import Settings


def test_importance_sample_includes_the_important_rows_and_is_unbiased():
    X = np.arange(2000.0)[:, None]
    importance, means = np.where(X[:, 0] < 5, 1000, 1 + X[:, 0] / 200), []
    for seed in range(100):
        problem = replace(Settings(seed=seed).problem(X, X[:, 0]), row_importance=importance)
        sample = subsample_problem(problem, 200)
        assert sample.X[:5, 0].tolist() == [0, 1, 2, 3, 4] and len(sample.X) == 200
        means.append(sample.objective.compute_mean(np.positive))
    assert np.mean(means) == pytest.approx(X.mean(), rel=0.02)


@pytest.mark.parametrize("loss", [None, "mse"])
@pytest.mark.parametrize("seed", range(3))
def test_solved_is_judged_on_all_rows(seed, loss):
    X = np.random.default_rng(seed).uniform(1, 5, (20_000, 3))
    X[:, 2] = np.arange(20_000) % 7000 == 1
    y = X @ [3, 2, 500]
    model = vgp.SymbolicRegressor(loss=loss, random_state=seed).fit(X, y)
    assert model.runs_["y"].ended == "solved" and not len(model.outliers_)
    np.testing.assert_allclose(model.predict(X), y)


def test_rare_class_is_found_and_a_warm_start_reproduces_it():
    X = np.random.default_rng(1).random((50_000, 2))
    y = (X > 0.975).all(axis=1)
    model = vgp.SymbolicClassifier(generations=12, random_state=0).fit(X, y)
    predictions = model.predict(X)
    assert predictions[y].mean() > 0.8 and y[predictions].mean() > 0.8
    resumed = vgp.SymbolicClassifier(generations=4, random_state=0, warm_start=True).fit(X, y)
    assert resumed.set_params(generations=12).fit(X, y).model_ == model.model_


def make_rare_flag_table(row_count, effect):
    X = np.random.default_rng(0).uniform(1, 5, (row_count, 3))
    X[:, 2] = np.isin(np.arange(row_count), [7, 8])
    return X, X @ [3, 2, effect]


def test_gp_tunes_the_coefficient_of_a_rare_flag():
    X, y = make_rare_flag_table(20_000, 4)
    algorithm = vgp.GP(population=2, tuner="lm", sample_rows=2000, initial_depth=2)
    options = {"guesses": ["3*x0 + 2*x1 + 1.5*x2"], "loss": "mse", "generations": 0, "random_state": 0}
    np.testing.assert_allclose(vgp.SymbolicRegressor(algorithm, **options).fit(X, y).predict(X), y, rtol=1e-4)


def test_rare_flag_becomes_a_feature():
    X, y = make_rare_flag_table(200_000, 500)
    features = vgp.SymbolicTransformer(random_state=0).fit_transform(X, y)
    design = np.column_stack((features, np.ones(len(y))))
    np.testing.assert_allclose(design @ np.linalg.lstsq(design, y)[0], y)
