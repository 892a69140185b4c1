"""The row sample on which the search evaluates, fits and scores formulas."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from vgp.arrays import Array, Floats, Ints
from vgp.evaluation import Backend, Evaluator, Objective, build_evaluator
from vgp.evaluation.backends import build_sample_evaluator
from vgp.expressions import Store
from vgp.expressions.population import Operand, TreeBuilder
from vgp.optimization.least_squares import DeviceObjective
from vgp.search.algorithm import Problem
from vgp.search.description_length import DescriptionLength
from vgp.search.sampling import subsample_problem
from vgp.search.terms.analysis import ExpressionAnalyzer, compute_input_bounds
from vgp.search.terms.basis_functions import BasisFunction, extend_basis_functions
from vgp.search.terms.hyperparameters import Hyperparameters


class _ParametricTreeBuilder(TreeBuilder):
    """A builder in which an array operand gives trainable constants, whereas a scalar gives a fixed one."""

    def with_roots(self, roots: Ints) -> TreeBuilder:
        return replace(self, roots=roots)

    def broadcast_operand(self, operand: Operand) -> TreeBuilder:
        if isinstance(operand, np.ndarray):
            return self.with_roots(self.store.intern_constants(operand, trainable=True))
        return super().broadcast_operand(operand)


class SearchContext:
    """A sample of rows with an objective, and the store that holds the trees evaluated on it.

    Attributes
    ----------
    backend : Backend
        The back end of the search. `evaluator` uses NumPy in place of a GPU if the sample is small.
    variables : ndarray
        The roots that terms are built from. After a variable reduction they are products of columns.
    """

    def __init__(
        self,
        backend: Backend,
        evaluator: Evaluator,
        objective: Objective,
        analyzer: ExpressionAnalyzer,
        variables: Ints,
    ) -> None:
        self.backend = backend
        self.evaluator, self.objective, self.analyzer, self.variables = evaluator, objective, analyzer, variables
        self.execution, self.xp = evaluator.context, evaluator.context.xp
        self.store, self.params = analyzer.store, analyzer.params
        self.shapes = analyzer.checker.shapes if analyzer.checker else None
        self.device_objective = DeviceObjective(self.execution, objective)
        self.description_length = DescriptionLength.from_objective(objective)

    @cached_property
    def basis_functions(self) -> list[BasisFunction]:
        """The table of basis functions, with an entry for each allowed operator that it lacks."""
        return extend_basis_functions(self.params.basis_functions, self.analyzer.operators)

    @cached_property
    def extrapolation_evaluator(self) -> Evaluator:
        """An evaluator on synthetic rows just outside the data.

        Each is a training row moved away from another one, which preserves the correlations between columns.
        """
        X, rng, row_count = self.evaluator.X, np.random.default_rng(0), self.params.extrapolation_rows
        start, opposite = X[rng.integers(len(X), size=(2, row_count))]
        step = self.params.extrapolation_distance * rng.random((row_count, 1))
        rows = np.where(X.min(axis=0) > 0, start * (start / opposite) ** step, start + step * (start - opposite))
        return build_evaluator(self.execution, np.clip(rows, *np.transpose(self.analyzer.input_bounds)))

    def select_rows(
        self, rows: Ints, objective: Objective, analyzer: ExpressionAnalyzer, variables: Ints
    ) -> SearchContext:
        """Return the context of a stage, whose `objective` refers to these `rows`."""
        evaluator = build_sample_evaluator(self.backend, self.evaluator.X[rows], self.execution.poll)
        return SearchContext(self.backend, evaluator, objective, analyzer, variables)

    def select_backend(self, tree_count: int) -> SearchContext:
        """Return this context on the back end that suits array calls for `tree_count` trees, such as a dictionary."""
        if self.backend.select_for_work(tree_count * self.evaluator.row_count).name == self.execution.backend.name:
            return self
        evaluator = build_sample_evaluator(self.backend, self.evaluator.X, self.execution.poll, tree_count)
        return SearchContext(self.backend, evaluator, self.objective, self.analyzer, self.variables)

    def build_trees(self, roots: Ints) -> TreeBuilder:
        """Wrap `roots` in a builder that accepts only the allowed operators and makes array operands trainable."""
        return _ParametricTreeBuilder(self.store, self.analyzer.operators, roots)

    def compute_values(self, roots: Ints) -> Array:
        """Return the values of `roots` on the device, with shape (root_count, row_count)."""
        return self.evaluator.compute_values(self.store, roots)

    def compute_host_values(self, roots: Ints) -> Floats:
        """Return the values of `roots` as a NumPy array."""
        return self.execution.to_host(self.compute_values(roots))

    def compute_mean_losses(self, roots: Ints) -> Floats:
        """Return the mean loss of each root; infinity where it is not finite."""
        losses = self.evaluator.compute_mean_losses(self.store, roots, self.objective.loss.function, self.objective)
        return np.where(np.isfinite(losses), losses, np.inf)


def get_search_context(
    problem: Problem, params: Hyperparameters, store: Store, row_count: int, cancellable: bool = True
) -> SearchContext:
    """Return the float64 context for a sample of `row_count` rows of `problem`, cached in `problem.cache`.

    If `cancellable`, evaluation raises `SearchCancelled` once the deadline has expired.
    """
    context: SearchContext | None = problem.cache.get(key := ("search_context", cancellable))
    if context is None or context.store is not store or context.evaluator.row_count != row_count:
        sample, analyzer = subsample_problem(problem, row_count), get_analyzer(problem, params, store)
        poll = problem.context.poll if cancellable else None
        context = problem.cache[key] = build_search_context(
            problem.context.backend, sample.X, sample.objective, analyzer, poll
        )
    return context


def get_analyzer(problem: Problem, params: Hyperparameters, store: Store) -> ExpressionAnalyzer:
    """Return the analyzer of the trees in `store` over the ranges of `problem`, cached in `problem.cache`."""
    if (analyzer := problem.cache.get("analyzer")) is None:
        bounds = compute_input_bounds(problem.X, problem.column_ranges, params.input_margin)
        if shapes := problem.checker and problem.checker.shapes:  # a formula must be finite on the domain too
            bounds = shapes.include_domain(bounds[0]), shapes.include_domain(bounds[1])
        analyzer = ExpressionAnalyzer(
            store, params, problem.operators, problem.max_size, len(problem.X), problem.checker, *bounds
        )
    problem.cache["analyzer"] = analyzer if analyzer.store is store else replace(analyzer, store=store)
    return cast(ExpressionAnalyzer, problem.cache["analyzer"])


def build_search_context(
    backend: Backend, X: Floats, objective: Objective, analyzer: ExpressionAnalyzer, poll: Callable[[], None] | None
) -> SearchContext:
    """Return the float64 context for the rows `X`. Evaluation calls `poll`, which may raise to cancel it."""
    # Rounding depends on the strides of an array, which pickling does not preserve.
    X, target, weights = (
        np.asarray(array, np.float64, order="F") for array in (X, objective.target, objective.weights)
    )
    objective = replace(objective, target=target, weights=weights)
    evaluator = build_sample_evaluator(backend, X, poll)
    return SearchContext(backend, evaluator, objective, analyzer, _find_informative_variables(X))


def _find_informative_variables(X: Floats) -> Ints:
    """Return the nodes of the columns of `X` that are neither constant nor a copy of an earlier column."""
    first = {column.tobytes(): index for index, column in reversed(list(enumerate(X.T))) if column.min() < column.max()}
    return np.array(sorted(first.values()), np.intp) + 1
