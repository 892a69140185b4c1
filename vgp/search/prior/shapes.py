"""Shape constraints on whole formulas: a fast test on probe points, and a proof by interval bounds."""

import math
import sys
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from vgp.arrays import Floats, Ints, Mask, compute_column_ranges
from vgp.errors import InputError, require
from vgp.evaluation import Evaluator
from vgp.evaluation.backends import build_sample_evaluator
from vgp.evaluation.numpy_backend import NumpyBackend
from vgp.expressions import Store
from vgp.expressions.postfix import Tree
from vgp.formatting import format_names
from vgp.operators.intervals import Interval
from vgp.random_streams import sample_row_indices
from vgp.search.prior.shape_proofs import Point, ShapeCondition, find_counterexample, remove_clips

# For each field of `Constraints`, the order of the derivative and the sign that each value requires of it.
_DERIVATIVE_SIGNS = {
    "monotonic": (1, {"increasing": 1.0, "decreasing": -1.0}),
    "curvature": (2, {"convex": 1.0, "concave": -1.0}),
}
_STENCILS = ([1.0], [-1.0, 1.0], [1.0, -2.0, 1.0])  # finite differences, by order
_RELATIVE_STEP = 1e-4  # of a finite difference, as a fraction of the domain's width
_DIFFERENCE_TOLERANCE = 1e-12  # the rounding error of a finite difference, relative to the values
_PROBE_ROWS, _MIN_PROBE_POINTS, _MAX_PROBE_POINTS = 2048, 32, 384
_MAX_DATA_POINTS = 1000
_MAX_CACHED_PROOFS = 4096
FINITE = ShapeCondition("domain", 1.0, -sys.float_info.max)


class ShapeProbes:
    """Conditions, each at its own points, as inequalities that are linear in a formula's values.

    Attributes
    ----------
    bounds : ndarray of shape (inequality_count,)
        The lower bound of each inequality.
    """

    def __init__(self, points: Mapping[ShapeCondition, Floats], domain: Sequence[Interval]) -> None:
        self._point_counts, blocks = {condition: len(rows) for condition, rows in points.items()}, []
        for condition, rows in points.items():
            (low, high), order = domain[condition.column], condition.order
            start = np.minimum(rows[:, condition.column], high - order * (step := _RELATIVE_STEP * (high - low)))
            for index in range(order + 1):
                blocks.append(rows.copy())
                blocks[-1][:, condition.column] = np.minimum(start + index * step, high)
        self._evaluator = build_sample_evaluator(NumpyBackend(), np.vstack(blocks), None)
        self.bounds = np.repeat([condition.bound for condition in points], list(self._point_counts.values()))

    @np.errstate(all="ignore")
    def compute_differences(self, store: Store, roots: Ints) -> Floats:
        """Return the left side of each inequality for each of `roots`, or NaN where a value is not finite."""
        values = self._evaluator.compute_values(store, roots)
        differences, start = [], 0
        for condition, count in self._point_counts.items():
            stencil = values[:, start : (start := start + (condition.order + 1) * count)].reshape(len(roots), -1, count)
            difference = condition.sign * (_STENCILS[condition.order] @ stencil)
            differences.append(difference * (np.abs(difference) > _DIFFERENCE_TOLERANCE * np.abs(stencil[:, 0])))
        result = np.hstack(differences)
        return np.where(np.isfinite(result), result, np.nan)


class ShapeChecker:
    """Checks formulas against the shape constraints of a `Constraints`.

    Parameters
    ----------
    constraints : Constraints
        The constraints to validate and apply.
    X : ndarray of shape (row_count, column_count)
        The inputs, whose ranges are the default domain.
    names : sequence of str
        The names of the columns.

    Attributes
    ----------
    domain : list of tuple of float
        The range of each column.
    conditions : list of ShapeCondition
        The first one bounds the formula's values, so that it also fails for a formula that is not finite.

    Raises
    ------
    InputError
        If `constraints` names an unknown column or holds an invalid value.
    """

    def __init__(self, constraints: Any, X: Floats, names: Sequence[str]) -> None:
        self.domain: list[Interval] = list(zip(*np.array(compute_column_ranges(X), float).tolist(), strict=True))
        for column, pair in _resolve_columns(constraints, "domain", names):
            self.domain[column] = parse_range(pair, f"domain[{names[column]!r}]", self.domain[column])
            is_finite = np.isfinite(self.domain[column]).all()
            require(is_finite, f"constraints.domain[{names[column]!r}] must be finite, not {pair!r}.")
        low, high = parse_range(constraints.output_range, "output_range")
        range_conditions = ShapeCondition("output_range[0]", 1.0, low), ShapeCondition("output_range[1]", -1.0, -high)
        self.conditions = [condition for condition in range_conditions if math.isfinite(condition.bound)] or [FINITE]
        for field_name, (order, signs) in _DERIVATIVE_SIGNS.items():
            for column, value in _resolve_columns(constraints, field_name, names):
                key, choices = f"{field_name}[{names[column]!r}]", " or ".join(map(repr, signs))
                require(
                    isinstance(value, str) and value in signs, f"constraints.{key} must be {choices}, not {value!r}."
                )
                self.conditions.append(ShapeCondition(f"{key}={value!r}", signs[value], 0.0, order, column))
        self._rows = X[sample_row_indices(len(X), _MAX_DATA_POINTS)].astype(float)
        self._stated_columns = [names.index(name) for name in constraints.domain or ()]
        self._unproven_conditions: Collection[ShapeCondition] = ()
        self._counterexamples: dict[tuple[Tree, ShapeCondition], Point | None] = {}
        self._results: WeakKeyDictionary[Store, dict[int, bool]] = WeakKeyDictionary()

    def __getstate__(self) -> dict[str, Any]:
        """Omit the evaluators and the results by store, which `copy` must not share either."""
        state = {key: value for key, value in vars(self).items() if key not in ("probes", "_term_evaluator")}
        return state | {"_results": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _results=WeakKeyDictionary())

    def relax_conditions(self, conditions: Collection[ShapeCondition]) -> ShapeChecker:
        """Return a copy that tests these `conditions` on the values only near the training rows, without a proof."""
        relaxed = copy(self)
        relaxed._unproven_conditions = conditions
        return relaxed

    @cached_property
    def probes(self) -> ShapeProbes:
        """The conditions at fixed random points."""
        row_count = sum(condition.order + 1 for condition in self.conditions)
        points = self._draw_points(min(max(_PROBE_ROWS // row_count, _MIN_PROBE_POINTS), _MAX_PROBE_POINTS))
        near_data = {condition: self._draw_points_near_data(condition) for condition in self._unproven_conditions}
        return ShapeProbes(dict.fromkeys(self.conditions, np.unique(points, axis=0)) | near_data, self.domain)

    def build_probes(self, point: Point) -> ShapeProbes:
        """Return the conditions that need a proof, at one `point` of the domain."""
        return ShapeProbes(dict.fromkeys(self._get_proven_conditions(), np.array([point])), self.domain)

    def include_domain(self, box: Sequence[Interval]) -> list[Interval]:
        """Return the smallest box that contains `box` and the domain."""
        return [(min(low, start), max(high, stop)) for (low, high), (start, stop) in zip(box, self.domain, strict=True)]

    def screen_terms(self, store: Store, roots: Ints) -> Mask:
        """Return whether each of `roots` is finite at a few points of the domain, as any part of a formula must be."""
        is_finite: Mask = np.isfinite(self._term_evaluator.compute_values(store, roots)).all(axis=1)
        return is_finite

    def screen_formulas(self, store: Store, roots: Ints) -> Mask:
        """Return whether each of `roots` satisfies the constraints on `probes`, which is much faster than a proof."""
        is_valid: Mask = (self.probes.compute_differences(store, roots) >= self.probes.bounds).all(axis=1)
        return is_valid

    def verify_formulas(self, store: Store, roots: Ints) -> Mask:
        """Return whether each of `roots` provably satisfies the constraints on the whole domain."""
        results = self._results.setdefault(store, {})
        if new_roots := [root for root in roots.tolist() if root not in results]:
            for root, is_valid in zip(new_roots, self.screen_formulas(store, np.array(new_roots)), strict=True):
                results[root] = is_valid and self.find_counterexample(store.extract_tree(root)) is None
        return np.array([results[root] for root in roots.tolist()], bool)

    def find_counterexample(self, tree: Tree, conditions: Sequence[ShapeCondition] | None = None) -> Point | None:
        """Return None if `tree` provably satisfies `conditions` (by default all), else the worst point of one."""
        if len(self._counterexamples) >= _MAX_CACHED_PROOFS:
            self._counterexamples.clear()
        for condition in conditions or self._get_proven_conditions():
            if (key := (remove_clips(tree, condition), condition)) not in self._counterexamples:
                self._counterexamples[key] = find_counterexample(*key, self.domain)
            if point := self._counterexamples[key]:
                return point
        return None

    @cached_property
    def _term_evaluator(self) -> Evaluator:
        return build_sample_evaluator(NumpyBackend(), self._draw_points(_MIN_PROBE_POINTS), None)

    def _get_proven_conditions(self) -> list[ShapeCondition]:
        return [FINITE if condition in self._unproven_conditions else condition for condition in self.conditions]

    def _draw_points(self, count: int) -> Floats:
        """Return fixed random points on the corners and faces of the domain, and inside it."""
        rng, (low, high), shape = np.random.default_rng(0), np.transpose(self.domain), (count, len(self.domain))
        fractions = rng.random(shape) ** rng.choice([1, 1, 4], shape)  # curves often change fastest at the low end
        is_on_face = rng.random(shape) < rng.choice([1.0, 0.8, 0.3], (count, 1))
        return np.where(is_on_face, np.where(rng.random(shape) < 0.5, low, high), low + fractions * (high - low))

    def _draw_points_near_data(self, bound: ShapeCondition) -> Floats:
        """Return training rows in which the columns with a stated domain range over it, to test a `bound` on values."""
        points = np.resize(self._rows, (max(len(self._rows), _MAX_PROBE_POINTS), len(self.domain)))
        points[:, self._stated_columns] = self._draw_points(len(points))[:, self._stated_columns]
        for _, sign, _, order, column in self.conditions:
            if order == 1 and column in self._stated_columns:  # a monotonic formula is extreme at an end
                points[:, column] = self.domain[column][sign != bound.sign]
        return np.unique(points, axis=0)


def parse_range(pair: Any, key: str, default: Interval = (-math.inf, math.inf)) -> Interval:
    """Return the `pair` of bounds in ``constraints.<key>``, with those of `default` in place of None."""
    pair = (None, None) if pair is None else pair
    try:
        if isinstance(pair, str | Mapping):
            raise TypeError
        # YAML reads 1e-3 as text.
        low, high = (fallback if bound is None else float(bound) for bound, fallback in zip(pair, default, strict=True))
    except TypeError, ValueError:
        raise InputError(f"constraints.{key} must be a pair (low, high) of numbers or None, not {pair!r}.") from None
    require(low < high, f"constraints.{key} is contradictory: its low end {low:g} is not below its high end {high:g}.")
    return low, high


def _resolve_columns(constraints: Any, field_name: str, names: Sequence[str]) -> list[tuple[int, Any]]:
    values = getattr(constraints, field_name) or {}
    require(isinstance(values, Mapping), f"constraints.{field_name} must map column names to values, not {values!r}.")
    for name in values:
        require(name in names, f"constraints.{field_name} names {name!r}, but the columns are {format_names(names)}.")
    return [(names.index(name), value) for name, value in values.items()]
