"""Feature construction: weakly correlated additive terms of the formulas that a search finds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from vgp.arrays import Floats
from vgp.errors import require, require_range
from vgp.expressions import Expression, Variable
from vgp.expressions.exports.methods import ExportableModel
from vgp.expressions.exports.model import ExportModel
from vgp.expressions.polynomials import Polynomial
from vgp.expressions.simplification import Simplifier
from vgp.optimization.rounding import round_to_tolerance
from vgp.tasks.classification import fit_classification
from vgp.tasks.duplicates import find_equal_rows, merge_duplicate_rows
from vgp.tasks.feature_selection import FeatureSample, select_features
from vgp.tasks.formula_set import FormulaSet
from vgp.tasks.regression import RegressionModel
from vgp.tasks.session import FitSession
from vgp.tasks.settings import Settings

MAX_COMPONENTS = 1000
_DEFAULT_TERMS_GENERATIONS = 75  # half the default of regression, since tuning a pipeline fits each step many times
_ROUNDING_TOLERANCE = 1e-5  # mean absolute change of a feature from rounding its constants, relative to its range


@dataclass(frozen=True)
class FeatureModel(ExportableModel):
    """A fitted feature transformation.

    Attributes
    ----------
    formula_set : FormulaSet
        The features in order of selection, with their training means as fallbacks.
    fits : tuple of RegressionModel
        The models from which the terms were taken, of the target divided by its `find_target_scale`.
    classes : tuple
        The class labels; empty for a continuous target.
    """

    formula_set: FormulaSet
    fits: tuple[RegressionModel, ...]
    classes: tuple[Any, ...] = ()

    @property
    def names(self) -> list[str]:
        """The name of each feature, which is the text of its formula."""
        return list(map(str, self.formula_set.formulas))

    def __str__(self) -> str:
        return "\n".join(f"f{number} = {name}" for number, name in enumerate(self.names, 1))

    @property
    def export_model(self) -> ExportModel:
        """The description from which the code exports are generated."""
        return self.formula_set.build_export_model()

    def to_latex(self) -> str:
        """Return the features in LaTeX, named f_1, f_2, ..."""
        return self.formula_set.to_latex("f")


@dataclass(frozen=True)
class FeatureOptions:
    """The options of feature construction.

    Attributes
    ----------
    n_components : int or None
        The maximum number of features. None gives the terms of the selected formula.
    max_correlation : float
        The maximum absolute correlation between two features.
    classify : bool or None
        Whether the target holds class labels. None infers this from its type.
    """

    n_components: int | None = None
    max_correlation: float = 0.9
    classify: bool | None = None

    def __post_init__(self) -> None:
        require_range(self, 1, MAX_COMPONENTS, "n_components", allow_none=True)
        is_valid = isinstance(self.max_correlation, Real) and 0 < self.max_correlation <= 1
        require(is_valid, f"max_correlation must be above 0 and at most 1, not {self.max_correlation!r}.")


def fit_features(
    session: FitSession,
    settings: Settings,
    X: Floats,
    y: Any,
    weights: Any,
    names: Sequence[str],
    classes: Sequence[Any],
    options: FeatureOptions,
) -> FeatureModel:
    """Search for a model of `y`, and select features among its terms.

    If the selected formula has fewer than `options.n_components` terms, selection continues among the input columns
    and the terms of the whole Pareto front.

    Parameters
    ----------
    session : FitSession
        Runs each labeled search.
    settings : Settings
    X : ndarray of shape (row_count, variable_count)
    y : ndarray of shape (row_count,)
        The target, or indices into `classes`.
    weights : array-like of shape (row_count,) or None
    names : sequence of str
        The names of the columns of `X`.
    classes : sequence
        The class labels; empty for a continuous target.
    options : FeatureOptions

    Returns
    -------
    FeatureModel
    """
    given_rows, (X, y, weights) = (X, y), merge_duplicate_rows(X, y, weights)
    if settings.uses_terms and settings.has_default_budget:
        settings = replace(settings, generations=_DEFAULT_TERMS_GENERATIONS)
    if classes:
        fits = fit_classification(session, settings, X, y, weights, names, classes).fits
    else:
        fits = (session.run_search("features", settings, X, y, weights, names, noise="all"),)
    if outliers := list(fits[0].outliers):
        fits = tuple(replace(fit, outliers=find_equal_rows(*given_rows, X[outliers], y[outliers])) for fit in fits)
        rows = np.delete(np.arange(len(y)), outliers)
        X, y, weights = X[rows], y[rows], None if weights is None else np.asarray(weights)[rows]
    simplifier = Simplifier(settings.resolved_operators, factorize=False)
    sample = FeatureSample(X, y, weights, len(classes))
    max_correlation, requested_count = options.max_correlation, options.n_components or 1
    with np.errstate(all="ignore"):
        terms = [term for fit in fits for term in _extract_terms(fit.expression, simplifier, sample, max_correlation)]
        features = select_features(sample, terms, [], options.n_components or len(terms), max_correlation)
        if len(features) < requested_count:
            variables = [Expression((Variable(column),), tuple(names)) for column in range(len(names))]
            fronts = [formula for fit in fits for formula in fit.front]
            terms = [term for formula in fronts for term in _extract_terms(formula, simplifier, sample)]
            features = select_features(sample, variables + terms, features, requested_count, max_correlation)
            features = features or variables[:1]  # a pipeline needs an output even if every column is constant
        means = [float(sample.weights @ feature(sample.X)) for feature in features]
    return FeatureModel(FormulaSet(tuple(features), tuple(means)), fits, tuple(classes))


def _extract_terms(
    formula: Expression, simplifier: Simplifier, sample: FeatureSample, max_correlation: float | None = None
) -> list[Expression]:
    """Split `formula` into its non-constant additive terms, each with coefficient 1 and rounded constants.

    Terms that correlate above `max_correlation` are summed in their fitted proportions, since their difference can
    carry the signal.
    """

    def build_term(polynomial: Polynomial) -> Expression:
        leading = next(iter(polynomial.values()))
        monic = {monomial: coefficient / leading for monomial, coefficient in polynomial.items()}
        term = Expression(simplifier.writer.write_sum(monic), formula.names)
        tolerances = _ROUNDING_TOLERANCE * np.ptp(term(sample.X), keepdims=True)
        _, (rounded,) = round_to_tolerance([term], sample.X, tolerances)
        return rounded

    polynomials = [{monomial: value} for monomial, value in simplifier.to_polynomial(formula.nodes).items() if monomial]
    terms = list(map(build_term, polynomials))
    while max_correlation is not None and len(terms) > 1:
        values = sample.compute_standardized_values(terms)
        correlations = np.triu(np.abs(values @ values.T), 1)
        if correlations.max() <= max_correlation:
            break
        first, second = divmod(int(correlations.argmax()), len(terms))
        polynomials[first] |= polynomials.pop(second)
        terms[first] = build_term(polynomials[first])
        del terms[second]
    return terms
