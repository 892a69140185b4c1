"""One stage of sparse regression: a target transform, dictionaries of terms and a solver, on a small row sample."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.expressions import Expression, Store
from vgp.expressions.population import TreeBuilder
from vgp.expressions.postfix import Variable
from vgp.operators import OPERATORS
from vgp.search.terms.context import SearchContext
from vgp.search.terms.dictionary import DictionaryBuilder, DictionarySize, TermDictionary
from vgp.search.terms.stage_sample import compute_row_weights, draw_rows, select_columns
from vgp.search.terms.target_transforms import IDENTITY, TargetTransform
from vgp.search.terms.variable_reduction import VariableReduction, find_variable_reduction

_MIN_ROWS = 4
_LARGE_DICTIONARY_COLUMNS, _LARGE_DICTIONARY_ROWS = 50_000, 96
_COLUMNS_PER_GENERATION = 2000  # as much work as one generation of local search


class RegressionStage(NamedTuple):
    """A search for an exact formula among the sparse combinations of enumerated terms."""

    name: str
    build_dictionaries: DictionaryBuilder
    solve: Callable[[SearchContext, TermDictionary], list[int]]
    overhead: float  # the cost apart from the columns, in generations of local search
    columns_per_monomial: int  # approximate
    max_rows: int = 192
    max_variables: float = np.inf
    transform: TargetTransform = IDENTITY
    size: DictionarySize = DictionarySize(0)
    is_fully_relative: bool = False  # minimizes relative error even where the target is below the current residuals
    reduces_variables: bool = False  # runs on the variable reduction that the best formula suggests

    @property
    def column_count(self) -> int:
        """The approximate total size of the dictionaries."""
        return self.size.monomial_count * self.columns_per_monomial

    @property
    def cost(self) -> float:
        """The work of the stage, in generations of local search."""
        return self.overhead + self.column_count / _COLUMNS_PER_GENERATION

    def run(self, rng: np.random.Generator, context: SearchContext, best: Expression) -> Ints | None:
        """Run the stage, using `best`, the best formula so far, to choose variables and to estimate the noise.

        Returns
        -------
        ndarray or None
            The roots in ``context.store`` of formulas with approximate constants; None if it is not applicable.
        """
        X, objective = context.evaluator.X, context.objective
        residuals = best(X) - objective.target
        columns = select_columns(context, best, residuals)
        factor, groups = VariableReduction((1.0,), [(Variable(column),) for column in columns.tolist()])
        if self.reduces_variables:
            factor, groups = find_variable_reduction(best, X, columns)
            if not 0 < len(groups) < len(columns):
                return None
        if len(groups) > self.max_variables or len(X) < _MIN_ROWS:
            return None
        factor_values = Expression(factor, best.names)(X)
        target = objective.target / factor_values
        if not (np.isfinite(target).all() and self.transform.is_applicable(target)):
            return None

        weights = compute_row_weights(context, residuals)
        is_relative = self.is_fully_relative or objective.loss.noise_power == 1  # proportional noise
        noise_levels = _estimate_noise_level(objective.target, residuals, is_relative) / np.abs(factor_values)
        importance = weights if self.transform is IDENTITY else weights * target**2 / (target**2 + noise_levels**2)
        row_count = _LARGE_DICTIONARY_ROWS if self.column_count > _LARGE_DICTIONARY_COLUMNS else self.max_rows
        rows = draw_rows(rng, importance, row_count)
        transformed = self.transform.build_objective(target[rows], weights[rows], noise_levels[rows])
        if not np.isfinite(transformed.weights).all():
            return None

        store = Store(context.store.variable_count)  # temporary, since the dictionaries are large
        variables = np.array([store.insert_tree(group) for group in groups])
        sample = context.select_rows(rows, transformed, replace(context.analyzer, store=store), variables)
        roots = [root for terms in self.build_dictionaries(sample, self.size) for root in self.solve(sample, terms)]
        # Any operator may be used here, because simplification can remove one that is not allowed.
        formulas = self.transform.invert_formulas(TreeBuilder(store, OPERATORS.values(), np.array(roots, np.intp)))
        formulas = formulas.with_roots(np.full(len(roots), store.insert_tree(factor))) * formulas
        return _scale_to_target(context, context.store.copy_trees_from(store, formulas.roots))


def _estimate_noise_level(target: Floats, residuals: Floats, is_fully_relative: bool) -> float:
    """Return the magnitude of `target` below which relative errors are uninformative."""
    magnitudes = np.abs(target)
    minimum = float(np.quantile(magnitudes, 0.1)) if target.min() <= 0 <= target.max() else 0.0
    if is_fully_relative:
        return minimum
    return max(minimum, min(10 * float(np.median(np.abs(residuals))), float(np.quantile(magnitudes, 0.7))))


def _scale_to_target(context: SearchContext, roots: Ints) -> Ints:
    """Multiply each of `roots` by its trainable least-squares factor, which restores a sign that a transform lost."""
    values, objective = context.compute_host_values(roots), context.objective
    factors = (values * objective.target) @ objective.weights / (np.square(values) @ objective.weights)
    scaled: TreeBuilder = np.where(np.isfinite(factors) & (factors != 0), factors, 1.0) * context.build_trees(roots)
    return scaled.roots
