import json
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from exported import call_on_rows, load_c_library, load_python_module
from scipy.special import expit
from sklearn.metrics import balanced_accuracy_score, log_loss, roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from vgp import Expression, InputError, SymbolicClassifier, load
from vgp.reports.classification_page import compute_roc_curve
from vgp.tasks.classification_metrics import ClassificationMetrics

RNG = np.random.default_rng(0)
X, X_TEST = RNG.uniform(-2, 2, (2, 300, 3))
LABELS = np.array(["<b>low</b>", 'mid"\\', "=top\n*/"])
make_classifier = partial(SymbolicClassifier, generations=4, random_state=0)


def is_inside_circle(X):
    return X[:, 0] ** 2 + X[:, 1] ** 2 < 2


def assign_grades(X):
    return LABELS[(X[:, 0] > -0.7) * (1 + (X[:, 1] > 0))]


@pytest.fixture(scope="module")
def models():
    return {
        2: make_classifier(generations=10).fit(X, is_inside_circle(X)),
        3: make_classifier().fit(X, assign_grades(X)),
    }


@pytest.mark.slow
@parametrize_with_checks([SymbolicClassifier(generations=3)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_nonlinear_boundary_is_learned_and_predictions_match_the_formula(models):
    model = models[2]
    assert model.score(X_TEST, is_inside_circle(X_TEST)) > 0.95
    log_odds = Expression.parse(str(model.expression_), model.expression_.names)(X_TEST)
    np.testing.assert_array_equal(model.decision_function(X_TEST), log_odds)
    np.testing.assert_array_equal(model.predict(X_TEST), log_odds > 0)
    np.testing.assert_allclose(model.predict_proba(X_TEST), expit(np.column_stack((-log_odds, log_odds))))


def test_each_text_label_has_a_formula(models):
    model = models[3]
    assert model.score(X_TEST, assign_grades(X_TEST)) > 0.9
    assert model.classes_.tolist() == sorted(LABELS) and len(model.expression_) == len(model.front_) == 3
    np.testing.assert_allclose(model.predict_proba(X_TEST).sum(axis=1), 1)
    assert "log odds of &lt;b&gt;low" in model._repr_mimebundle_()["text/html"]


def test_probabilities_match_the_generating_model():
    X_train = np.random.default_rng(1).uniform(-2, 2, (3000, 2))
    probabilities = expit(1.5 * X_train[:, 0] * X_train[:, 1] - 1)
    model = make_classifier().fit(X_train, np.random.default_rng(2).random(3000) < probabilities)
    assert np.abs(model.predict_proba(X_train)[:, 1] - probabilities).mean() < 0.02


def test_separable_classes_have_finite_log_odds():
    X_train = np.array([[-2.0], [-1], [1], [2]] * 5)
    model = make_classifier(generations=20).fit(X_train, X_train[:, 0] > 0)
    assert model.score(X_train, X_train[:, 0] > 0) == 1
    assert np.abs(model.decision_function(X_train)).max() < 10
    assert np.isfinite(model.predict_log_proba([[1e9]])).all()


@pytest.mark.parametrize(
    ("class_weight", "expected_probability"), [(None, 0.1), ("balanced", 0.5), ({"rare": 3}, 0.25)]
)
def test_class_weights_change_the_prior(class_weight, expected_probability):
    labels = np.where(np.arange(300) % 10, "common", "rare")
    model = make_classifier(max_size=1, operators=["+", "*"], generations=0, class_weight=class_weight).fit(
        X + 50, labels
    )
    assert model.predict_proba(X)[:, 1] == pytest.approx(expected_probability, abs=2e-3)


def test_undefined_formula_falls_back_to_the_prior(tmp_path):
    make_classifier(generations=0).fit(X, np.arange(300) % 4 == 0).save(path := tmp_path / "model.json")
    saved = json.loads(path.read_text())
    regression = saved["model"]["regressions"][0]
    regression["front"][regression["chosen"]]["text"] = "log(x0)"
    path.write_text(json.dumps(saved))
    X_new = np.array([[3.0, 0, 0], [-1, 0, 0]])
    with pytest.warns(UserWarning, match="not finite on 1 row"):
        assert load(path).predict_proba(X_new)[:, 1] == pytest.approx([0.75, 0.25], abs=1e-3)
    module = load_python_module(load(path).to_python(), tmp_path)
    assert module["predict_proba"](X_new)[1, 1] == pytest.approx(0.25, abs=1e-3)
    saved["model"]["classes"].append("extra class")
    path.write_text(json.dumps(saved))
    with pytest.raises(InputError, match=r"model\.json"):
        load(path)


@pytest.mark.parametrize("class_count", [2, 3])
def test_saved_models_and_exports_predict_identically(models, class_count, tmp_path):
    model = models[class_count]
    model.save(tmp_path / "model.json")
    module = load_python_module(model.to_python(), tmp_path)
    for restored in (load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(restored.predict_proba(X_TEST), model.predict_proba(X_TEST))
        np.testing.assert_array_equal(restored.predict(X_TEST), model.predict(X_TEST))
    np.testing.assert_allclose(module["predict_proba"](X_TEST), model.predict_proba(X_TEST))
    np.testing.assert_array_equal(module["predict"](X_TEST), model.predict(X_TEST))
    indices, probabilities = call_on_rows(load_c_library(model.to_c(), tmp_path).predict_row, X_TEST, class_count)
    np.testing.assert_allclose(probabilities, model.predict_proba(X_TEST), atol=1e-12)
    np.testing.assert_array_equal(model.classes_[indices], model.predict(X_TEST))


@pytest.mark.parametrize("algorithm", ["terms", "gp"])
def test_every_backend_classifies(backend, algorithm):
    model = make_classifier(algorithm, backend=backend, generations=3).fit(X, X[:, 0] > X[:, 2])
    assert model.score(X_TEST, X_TEST[:, 0] > X_TEST[:, 2]) > 0.95


def test_warm_start_equals_one_longer_fit():
    model = (
        make_classifier(generations=2, warm_start=True)
        .fit(X, assign_grades(X))
        .set_params(generations=4)
        .fit(X, assign_grades(X))
    )
    assert model.expression_ == make_classifier().fit(X, assign_grades(X)).expression_


@pytest.mark.parametrize(
    ("options", "y", "weights", "message"),
    [
        ({}, ["a"] * 300, None, "only one class, 'a'"),
        ({}, is_inside_circle(X), 1.0 * is_inside_circle(X), "only one class, True"),
        ({}, X[:, 0], None, "continuous"),
        ({}, pd.Series(["a", None, "b"] * 100, dtype=object), None, "none missing"),
        ({}, is_inside_circle(X), -np.ones(300), "not negative"),
        ({"loss": "mse"}, is_inside_circle(X), None, "log_loss, not mse"),
        ({"class_weight": "even"}, is_inside_circle(X), None, "'balanced' or a dictionary"),
        ({"class_weight": {"yes": 2}}, is_inside_circle(X), None, "names.*yes"),
        ({"class_weight": {True: -1}}, is_inside_circle(X), None, "not negative"),
    ],
)
def test_invalid_input_raises(options, y, weights, message):
    with pytest.raises(InputError, match=message):
        make_classifier(**options).fit(X, y, weights)


def test_too_many_classes_raise():
    with pytest.raises(InputError, match="300 classes, and the limit is 200"):
        make_classifier().fit(np.tile(X, (3, 1)), np.arange(900) % 300)


def test_scores_match_scikit_learn(models):
    model, weights = models[3], np.random.default_rng(3).random(300)
    labels = assign_grades(X_TEST + np.random.default_rng(4).normal(0, 0.5, X_TEST.shape))
    metrics = ClassificationMetrics(model.model_.predict_log_odds(X_TEST), model.classes_.searchsorted(labels), weights)
    scores, log_probabilities = metrics.compute_scores(), model.predict_log_proba(X_TEST)
    assert scores["accuracy"] == pytest.approx(model.score(X_TEST, labels, weights))
    assert scores["balanced_accuracy"] == pytest.approx(
        balanced_accuracy_score(labels, model.predict(X_TEST), sample_weight=weights)
    )
    is_unclipped = log_probabilities.min(axis=1) > -30  # scikit-learn clips smaller probabilities
    assert ClassificationMetrics(metrics.log_odds[is_unclipped], metrics.true_classes[is_unclipped]).compute_scores()[
        "log_loss"
    ] == pytest.approx(log_loss(labels[is_unclipped], np.exp(log_probabilities[is_unclipped]), labels=model.classes_))
    false_positive_rates, true_positive_rates = compute_roc_curve(
        log_probabilities[:, 0].round(), metrics.true_classes == 0, weights
    )
    expected_auc = roc_auc_score(metrics.true_classes == 0, log_probabilities[:, 0].round(), sample_weight=weights)
    assert np.trapezoid(true_positive_rates, false_positive_rates) == pytest.approx(expected_auc)


def test_report_escapes_labels(models, tmp_path):
    model, path = models[3], tmp_path / "report.html"
    model.write_report(path, (X, assign_grades(X)), (X_TEST, assign_grades(X_TEST)))
    page = path.read_text("utf-8")
    assert "<b>low" not in page and "predicted &lt;b&gt;low" in page
    assert f"<b>{model.score(X_TEST, assign_grades(X_TEST)):.4g}</b>" in page
    with pytest.raises(InputError, match="'other', which is not among the classes"):
        model.write_report(path, (X, ["other"] * 300))


@pytest.mark.parametrize("row_count", [18, 26])
def test_short_table_gets_the_formula_that_separates_its_classes(row_count):
    model = make_classifier().fit(X[:row_count] + 3, X[:row_count, 0] > 0)
    assert model.score(X_TEST * 0.9 + 3, X_TEST[:, 0] > 0) > 0.85
    assert make_classifier(choice=0).fit(X[:row_count] + 3, X[:row_count, 0] > 0).expression_ == model.front_[0]


def test_short_table_of_random_labels_gets_a_constant():
    assert make_classifier().fit(X[:30] + 3, X_TEST[:30, 0] > 0).expression_.size == 1
