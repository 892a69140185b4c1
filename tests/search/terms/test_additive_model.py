"""The batched fit of additive models against NumPy and SciPy, and the archive."""

import numpy as np
import pytest
from scipy.optimize import curve_fit
from terms_context import (
    build_context,
    fit_terms,
    format_formulas,
    insert_formulas,
    make_inputs,
    predict_model,
    solve_least_squares,
)

from vgp import Population
from vgp.search.terms.additive_model import AdditiveModel, fit_models, split_into_terms
from vgp.search.terms.archive import Archive

X = make_inputs(2)


def test_a_batch_of_models_of_different_lengths_matches_weighted_lstsq():
    context = build_context(X, "a*b + sin(a)", noise=0.1, weights=X[:, 0])
    terms = insert_formulas(context, "a*b", "sin(a)", "b")
    for model in fit_models(context, [AdditiveModel.from_terms(terms[:count]) for count in (0, 3, 1)], 0):
        coefficients, loss = solve_least_squares(context, context.compute_host_values(model.terms))
        np.testing.assert_allclose([model.offset, *model.coefficients, model.loss], [*coefficients, loss], rtol=1e-9)
        assert model.compute_size(context.store) == context.store.size[model.build_formula(context.store)]


def test_inner_constants_reach_the_nonlinear_least_squares_optimum():
    context = build_context(X, "3*exp(-0.7*a) + b", noise=0.01)

    def predict(X, amplitude, rate, slope, offset):
        return amplitude * np.exp(rate * X[:, 0]) + slope * X[:, 1] + offset

    expected = predict(X, *curve_fit(predict, X, context.objective.target, [3, -0.7, 1, 0])[0])
    model = fit_terms(context, "exp(-0.2*a)", "b", iterations=20)
    np.testing.assert_allclose(predict_model(context, model), expected, atol=2e-4)


def test_a_formula_splits_at_its_outermost_sums():
    context = build_context(X, "a")
    model = split_into_terms(context, *insert_formulas(context, "2*a*b - (3*sin(a + b) - 4) + 1"))
    assert format_formulas(context, model.terms) == ["a*b", "sin(a + b)"]
    assert (model.coefficients.tolist(), model.offset) == ([2, -3], 5)


def test_the_archive_keeps_the_pareto_front_of_size_and_score():
    context = build_context(X, "a*b + a", noise=0.01, settings={"max_size": 12})
    roots = insert_formulas(context, "a + b", "a*b", "a", "a*b + a", "a*b + a/b", "a*b + a + 0*(a + b + a + b)")
    archive = Archive.from_formulas(context, Population(context.store, roots, ("a", "b")))
    assert list(map(str, archive.formulas)) == ["a", "a*b", "a*b + a"]
    assert archive.find_best(context)[0] == 2
    assert archive.compute_unexplained_variance(context) == pytest.approx(
        1e-4 / context.objective.target.var(), rel=0.2
    )
    model = fit_terms(context, "a*b")
    assert archive.add_models(context, [model]).formulas.sizes.tolist() == [1, 3, 5]
    assert archive.add_models(context, [model._replace(score=-99)]).formulas.sizes.tolist() == [1, 3, 5, 7]
