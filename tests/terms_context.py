"""Builders of inputs, search contexts and models for the tests of `terms`."""

from dataclasses import replace

import numpy as np

from vgp import Expression, Terms
from vgp.expressions import Store
from vgp.search.terms.additive_model import AdditiveModel, fit_models
from vgp.search.terms.context import get_search_context
from vgp.tasks.settings import Settings


def make_inputs(column_count, row_count=200, low=1.0, high=5.0, seed=0):
    return np.random.default_rng(seed).uniform(low, high, (row_count, column_count))


def parse_formula(text, column_count):
    """Parse `text` with the variables a, b, c, ... for the first columns."""
    return Expression.parse(text, [*"abcdef", *(f"x{index}" for index in range(6, column_count))][:column_count])


def build_context(X, target, noise=0.0, weights=None, settings=None, **params):
    """Return a context for the formula `target` plus normal noise, with `params` overriding the hyperparameters."""
    y = parse_formula(target, X.shape[1])(X) + noise * np.random.default_rng(1).normal(size=len(X))
    problem = Settings(seed=0, **settings or {}).problem(X, y, weights)
    return get_search_context(problem, replace(Terms.params, **params), Store(X.shape[1]), len(X))


def insert_formulas(context, *texts):
    store = context.store
    return np.array([store.insert_tree(parse_formula(text, store.variable_count).nodes) for text in texts], np.intp)


def format_formulas(context, roots):
    names = parse_formula("1", context.store.variable_count).names
    return [str(Expression(context.store.extract_tree(root), names)) for root in roots]


def fit_terms(context, *texts, iterations=0):
    return fit_models(context, [AdditiveModel.from_terms(insert_formulas(context, *texts))], iterations)[0]


def predict_model(context, model):
    return context.compute_host_values(np.array([model.build_formula(context.store)]))[0]


def solve_least_squares(context, columns):
    """Return the coefficients, with the offset first, and the mean loss of the weighted fit of `columns`."""
    sqrt_weights = np.sqrt(context.objective.weights)
    design, target = (
        np.vstack((np.ones_like(sqrt_weights), *columns)) * sqrt_weights,
        context.objective.target * sqrt_weights,
    )
    coefficients = np.linalg.lstsq(design.T, target)[0]
    return coefficients, np.square(coefficients @ design - target).sum()
