"""The rows of a grouped search, and the description length of a fit to them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats
from vgp.expressions import Expression
from vgp.expressions.parametric import substitute_parameters
from vgp.expressions.postfix import Tree, Variable, fold_tree
from vgp.operators import Operator, builtin
from vgp.operators.intervals import UNBOUNDED, Interval, compute_bounds
from vgp.optimization.mixed_effects import GroupedRows, MixedFit, fit_mixed_model
from vgp.search.algorithm import Problem
from vgp.search.description_length import NATS_PER_NODE
from vgp.search.groups.moves import CONSTANT_NATS, build_start, simplify_fit
from vgp.search.pareto import find_nondominated

_LITERAL_NATS = 0.5
_SINGULARITY_NATS = 8.0
_FUNCTION_NATS = 2.0  # for an operator that is not listed below, in addition to that for its node
_OPERATOR_NATS = {
    **dict.fromkeys((builtin.add, builtin.sub, builtin.mul, builtin.div, builtin.neg), 0.0),
    **dict.fromkeys((builtin.square, builtin.sqrt, builtin.exp, builtin.log, builtin.pow), 0.5),
    **dict.fromkeys((builtin.sin, builtin.cos, builtin.tan), 3.0),
}


class ScoredFit(NamedTuple):
    """A fit with its description length in nats, and its size with operator costs applied."""

    fit: MixedFit
    length: float
    size: int


@dataclass(frozen=True, eq=False)
class GroupContext:
    """Fits and scores formulas on `rows`, under the operators and limits of `problem`."""

    problem: Problem
    rows: GroupedRows
    frequencies: Floats  # the weights of `rows` without those of the error model
    is_form: bool  # whether the formula is given, and so neither simplified nor restricted
    is_consistent: Callable[[Tree], bool]  # with the units
    verifies_all_groups: bool = False

    @cached_property
    def column_bounds(self) -> list[Interval]:
        return list(zip(self.rows.X.min(axis=0).tolist(), self.rows.X.max(axis=0).tolist(), strict=True))

    def poll(self) -> None:
        self.problem.deadline.raise_if_expired()

    def build_tree(self, fit: MixedFit, values: Floats | None = None) -> Tree:
        """Return the formula with `values` for its constants, by default those of the population."""
        return substitute_parameters(
            fit.formula.nodes, len(self.problem.names), fit.means if values is None else values
        )

    def build_constant_start(self) -> MixedFit:
        return self._build_scaled_start((Variable(len(self.problem.names)),))

    def build_linear_start(self, term: Tree) -> MixedFit:
        """Return a start for ``a*term + b``."""
        a, b = Variable(len(self.problem.names)), Variable(len(self.problem.names) + 1)
        return self._build_scaled_start((a, *term, builtin.mul, b, builtin.add))

    def fit_formula(self, start: MixedFit, max_length: float = math.inf, is_cancellable: bool = True) -> ScoredFit:
        """Fit and simplify `start`. The fit is abandoned once its length cannot get below `max_length`."""
        # Simplification can remove an inserted constant again.
        max_nats = max_length - self._compute_penalty(start.formula) + CONSTANT_NATS + 2 * NATS_PER_NODE
        fit = fit_mixed_model(self.rows, start, max_nats=max_nats, poll=self.poll if is_cancellable else None)
        if self.is_form or not fit.nats < max_nats:
            return self.score_fit(fit)
        return select_best(map(self.score_fit, (simplify_fit(self.rows, fit, self.problem.operators), fit)))

    def score_fit(self, fit: MixedFit) -> ScoredFit:
        """Return the length, which is infinite if the formula of a group violates a constraint."""
        problem, tree = self.problem, self.build_tree(fit)
        length, size = fit.nats + self._compute_penalty(fit.formula), len(tree)
        if problem.objective.loss.noise_power and not math.isfinite(self.compute_loss(fit)):
            length = math.inf  # as for a negative expected count
        if self.is_form or not math.isfinite(length):
            return ScoredFit(fit, length, size)
        if fold_tree(tree, self.column_bounds.__getitem__, lambda value: (value, value), compute_bounds) == UNBOUNDED:
            length += _SINGULARITY_NATS
        is_allowed = size <= problem.max_size and self.is_consistent(tree)
        if problem.checker and is_allowed:
            # A shape is proven for each formula apart, so the search checks only the extremes of each constant.
            extremes = fit.values[np.append(fit.values.argmin(axis=0), fit.values.argmax(axis=0))]
            values = np.unique(fit.values if self.verifies_all_groups else extremes, axis=0)
            trees, checker = (
                problem.build_population([tree, *(self.build_tree(fit, row) for row in values)]),
                problem.checker,
            )
            is_allowed = bool(checker.check_trees(trees.store, trees.roots).all())
            is_allowed = is_allowed and not (
                checker.shapes and not checker.shapes.verify_formulas(trees.store, trees.roots).all()
            )
            size = int(checker.compute_complexities(trees.store, trees.roots[:1])[0])
        return ScoredFit(fit, length + NATS_PER_NODE * (size - len(tree)) if is_allowed else math.inf, size)

    def compute_squares(self, fit: MixedFit) -> float:
        """Return the weighted sum of squared errors, with each group's own constants."""
        return float(self.rows.weights @ np.square(self.rows.predict(fit.formula, fit.values) - self.rows.y))

    def compute_loss(self, fit: MixedFit) -> float:
        """Return the loss on the inliers. Under an inferred error model, it is an estimate of the unweighted loss."""
        rows, loss = self.rows, self.problem.objective.loss
        frequencies = np.where(rows.weights > 0, self.frequencies, 0)
        frequencies /= frequencies.sum()
        if loss.noise_power:
            mean = frequencies @ loss.function(np, rows.predict(fit.formula, fit.values), rows.y)
        else:
            mean = np.nansum(np.square(frequencies) / rows.weights) * self.compute_squares(fit)
        return float(loss.transform_mean(mean))

    def is_exact(self, fit: MixedFit) -> bool:
        return self.compute_squares(fit) < self.rows.min_squares

    def replace_weights(self, weights: Floats) -> GroupContext:
        return replace(self, rows=self.rows.replace_weights(weights))

    def limit_varying(self, max_count: float) -> GroupContext:
        return replace(self, rows=replace(self.rows, max_varying_count=max_count))

    def _build_scaled_start(self, tree: Tree) -> MixedFit:
        """Return a start for `tree`, which is linear in up to two constants, with both at the size of the target."""
        values = np.full((len(self.rows.starts), 2), np.abs(self.rows.y).max())
        return build_start(tree, self.problem.names, values, np.zeros(2))

    def _compute_penalty(self, formula: Expression) -> float:
        operator_nats = (
            _OPERATOR_NATS.get(node, _FUNCTION_NATS) for node in formula.nodes if isinstance(node, Operator)
        )
        literal_count = sum(isinstance(node, float) for node in formula.nodes)
        constant_nats = CONSTANT_NATS * (len(formula.names) - len(self.problem.names)) + _LITERAL_NATS * literal_count
        return NATS_PER_NODE * formula.size + sum(operator_nats) + constant_nats


def select_front(fits: Iterable[ScoredFit]) -> tuple[ScoredFit, ...]:
    """Return the fits that no other dominates in size and in the length without the size, smallest first."""
    fits = list(fits)
    sizes, lengths = np.array([each.size for each in fits], np.intp), np.array([each.length for each in fits])
    return tuple(fits[index] for index in find_nondominated(sizes, lengths - NATS_PER_NODE * sizes))


def select_best(fits: Iterable[ScoredFit]) -> ScoredFit:
    return min(fits, key=lambda each: each.length)
