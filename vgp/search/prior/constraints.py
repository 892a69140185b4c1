"""Constraints on formulas, and the vectorized check of the structural ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from numbers import Integral, Real
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from vgp.arrays import Floats, Ints, Mask
from vgp.errors import require, require_range
from vgp.expressions import Store
from vgp.operators import CONSTANT, OPERATORS, Operator, get_operator
from vgp.operators.registry import CODE_COUNT
from vgp.search.prior.shapes import ShapeChecker, parse_range

Limit = int | str | None  # a node count, "constant", or no limit
_MAX_FORBIDDEN_OPERATORS = 64  # the width of the bit mask
_CODE_TABLE_NAMES = ("_extra_costs", "_operator_bits", "_forbidden_masks", "_argument_limits")


@dataclass(frozen=True)
class Constraints:
    """Constraints on structure and shape that every formula on the Pareto front satisfies.

    An operator is given by its name or its symbol, and a column by its name. The values are validated when a fit
    starts. Shape constraints are proven over the whole domain by interval bounds.

    Parameters
    ----------
    costs : mapping of str to int, optional
        The number of nodes that an operator counts as, in ``max_size``, in the order of the front and in model
        selection. The default cost is 1.
    forbid_inside : mapping of str to sequence of str, optional
        For each operator, the operators that must not occur at any depth in its arguments.
    arguments : mapping, optional
        For each operator, the maximum node count of an argument, or ``"constant"`` to allow only a single number.
        A pair sets the limit of each argument of a binary operator, with None for no limit.
    max_depth : int, optional
        The maximum number of operators on a path from the root to a leaf.
    monotonic : mapping of str to {"increasing", "decreasing"}, optional
        The direction in which the formula changes with a column. It may also stay constant.
    curvature : mapping of str to {"convex", "concave"}, optional
        The sign of the second derivative with respect to a column. It may also be zero.
    output_range : pair of float or None, optional
        The inclusive bounds of the formula's values, with None for no bound. For a classifier they are probabilities.
    domain : mapping of str to pair of float or None, optional
        The range of a column over which the formula is finite and the shape constraints hold. The default for each
        bound is that of the training rows.

    Examples
    --------
    >>> constraints = Constraints(
    ...     costs={"sin": 3},
    ...     forbid_inside={"sin": ["sin", "cos"]},
    ...     arguments={"exp": 5, "**": (None, "constant")},
    ... )
    >>> constraints = Constraints(monotonic={"age": "increasing"}, output_range=(0, None), domain={"age": (1, 365)})
    """

    costs: Mapping[str, int] | None = None
    forbid_inside: Mapping[str, Sequence[str]] | None = None
    arguments: Mapping[str, Limit | Sequence[Limit]] | None = None
    max_depth: int | None = None
    monotonic: Mapping[str, str] | None = None
    curvature: Mapping[str, str] | None = None
    output_range: Sequence[float | None] | None = None
    domain: Mapping[str, Sequence[float | None]] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.output_range, list | tuple):  # saved files are JSON, which has no infinity
            pairs = zip(self.output_range, cycle((-np.inf, np.inf)))
            object.__setattr__(self, "output_range", tuple(None if bound == end else bound for bound, end in pairs))

    @property
    def has_shapes(self) -> bool:
        """Whether any of `monotonic`, `curvature`, `output_range` and `domain` is set."""
        return any(value is not None for value in (self.monotonic, self.curvature, self.output_range, self.domain))


def transform_output_range(constraints: Constraints | None, transform: Callable[[float], float]) -> Constraints | None:
    """Return `constraints` with the increasing function `transform` applied to the bounds of `output_range`."""
    if constraints is None or constraints.output_range is None:
        return constraints
    return replace(
        constraints, output_range=tuple(map(transform, parse_range(constraints.output_range, "output_range")))
    )


class ConstraintChecker:
    """Checks trees against `Constraints`. Results are cached per node, and new nodes are processed level by level.

    Parameters
    ----------
    constraints : Constraints
        The constraints to validate and apply.
    max_size : int
        The maximum complexity, which is the node count weighted by `Constraints.costs`.
    X : ndarray of shape (row_count, column_count), optional
        The inputs, which shape constraints need.
    names : sequence of str, default=()
        The names of the columns of `X`.

    Attributes
    ----------
    shapes : ShapeChecker or None
        The shape constraints, which `check_trees` ignores because they do not apply to subtrees.

    Raises
    ------
    InputError
        If `constraints` names an unknown operator or holds an invalid value.
    """

    def __init__(
        self, constraints: Constraints, max_size: int, X: Floats | None = None, names: Sequence[str] = ()
    ) -> None:
        require(isinstance(constraints, Constraints), f"constraints must be a vgp.Constraints, not {constraints!r}.")
        require_range(constraints, 0, 1 << 20, "max_depth", allow_none=True)
        self.shapes = ShapeChecker(constraints, X, names) if X is not None and constraints.has_shapes else None
        self.max_size, self.max_depth = max_size, np.inf if constraints.max_depth is None else constraints.max_depth
        # These four tables are indexed by operator code.
        self._extra_costs = np.zeros(CODE_COUNT, np.int64)
        self._operator_bits, self._forbidden_masks = np.zeros((2, CODE_COUNT), np.uint64)
        self._argument_limits = np.full((2, CODE_COUNT), np.inf)  # 0 allows only a constant
        self._caches: WeakKeyDictionary[Store, _NodeConstraintCache] = WeakKeyDictionary()
        for operator, cost in _resolve_operators(constraints, "costs"):
            is_valid = isinstance(cost, Real) and 1 <= float(cost) <= 1e6 and float(cost).is_integer()
            require(is_valid, f"The cost of {operator} must be an integer from 1 to 1,000,000, not {cost!r}.")
            self._extra_costs[operator.code] = cost - 1
        for operator, forbidden in _resolve_operators(constraints, "forbid_inside"):
            for name in forbidden if isinstance(forbidden, list | tuple | set) else [forbidden]:
                self._forbidden_masks[operator.code] |= self._assign_bit(get_operator(name))
        for operator, limits in _resolve_operators(constraints, "arguments"):
            limits = limits if isinstance(limits, list | tuple) else [limits] * operator.arity
            require(len(limits) == operator.arity, f"{operator} takes {operator.arity} argument(s), not {len(limits)}.")
            self._argument_limits[: operator.arity, operator.code] = [_parse_limit(operator, each) for each in limits]

        self._has_node_rules = any((constraints.costs, constraints.forbid_inside, constraints.arguments))

    def __getstate__(self) -> dict[str, Any]:
        # Codes are valid in one process only, so a table becomes its default entry and the other entries by operator.
        state = dict(vars(self))
        for name in _CODE_TABLE_NAMES:
            entries = {operator: state[name][..., code] for code, operator in OPERATORS.items()}
            default = state[name][..., CONSTANT]
            state[name] = default, {operator: entry for operator, entry in entries.items() if (entry != default).any()}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for name in _CODE_TABLE_NAMES:
            default, entries = state[name]
            table = vars(self)[name] = np.repeat(default[..., None], CODE_COUNT, axis=-1)
            for operator, entry in entries.items():
                table[..., operator.code] = entry

    def compute_complexities(self, store: Store, roots: Ints) -> Ints:
        """Return the node count of each of `roots`, with each operator weighted by its cost."""
        complexities: Ints = store.size[roots] + self._update_cache(store).extra_costs[roots]
        return complexities

    def has_extra_cost(self, operator: Operator) -> bool:
        """Return whether the cost of `operator` exceeds 1."""
        return bool(self._extra_costs[operator.code])

    def check_trees(self, store: Store, roots: Ints, extra_nodes: int = 0, extra_depth: int = 0) -> Mask:
        """Return whether each of `roots` satisfies the constraints.

        `extra_nodes` is added to `max_size`, and `extra_depth` to `max_depth`.
        """
        is_valid: Mask = ~self._update_cache(store).has_violation[roots]
        is_valid &= store.height[roots] <= self.max_depth + extra_depth
        return is_valid & (self.compute_complexities(store, roots) <= self.max_size + extra_nodes)

    def _assign_bit(self, operator: Operator) -> Any:
        if not self._operator_bits[operator.code]:
            bit_count = int(np.count_nonzero(self._operator_bits))
            message = f"forbid_inside supports at most {_MAX_FORBIDDEN_OPERATORS} distinct forbidden operators."
            require(bit_count < _MAX_FORBIDDEN_OPERATORS, message)
            self._operator_bits[operator.code] = 1 << bit_count
        return self._operator_bits[operator.code]

    def _update_cache(self, store: Store) -> _NodeConstraintCache:
        cache = self._caches.get(store) or self._caches.setdefault(store, _NodeConstraintCache())
        new_nodes = cache.add_nodes(store.node_count)
        heights = store.height[new_nodes if self._has_node_rules else new_nodes[:0]]
        for height in range(max(1, int(heights.min(initial=1 << 30))), heights.max(initial=0) + 1):
            nodes = new_nodes[heights == height]
            codes, children = store.code[nodes], np.stack((store.left[nodes], store.right[nodes]))
            descendant_masks = np.bitwise_or(*cache.operator_masks[children])
            has_forbidden = descendant_masks & self._forbidden_masks[codes] > 0
            is_too_large = (store.size[children] > self._argument_limits[:, codes]) & (store.code[children] != CONSTANT)
            cache.has_violation[nodes] = (cache.has_violation[children] | is_too_large).any(0) | has_forbidden
            cache.operator_masks[nodes] = descendant_masks | self._operator_bits[codes]
            cache.extra_costs[nodes] = cache.extra_costs[children].sum(0) + self._extra_costs[codes]
        return cache


class _NodeConstraintCache:
    """Properties of the subtree at each node of one store."""

    def __init__(self) -> None:
        self.node_count = 0
        self.has_violation, self.operator_masks = np.zeros(0, bool), np.zeros(0, np.uint64)
        self.extra_costs = np.zeros(0, np.int64)

    def add_nodes(self, node_count: int) -> Ints:
        """Grow the arrays to hold `node_count` nodes, and return the indices of the new ones."""
        if node_count > len(self.has_violation):
            arrays = self.has_violation, self.operator_masks, self.extra_costs
            self.has_violation, self.operator_masks, self.extra_costs = (np.pad(a, (0, node_count)) for a in arrays)
        new_nodes, self.node_count = np.arange(self.node_count, node_count), node_count
        return new_nodes


def _resolve_operators(constraints: Constraints, field_name: str) -> list[tuple[Operator, Any]]:
    values = getattr(constraints, field_name) or {}
    require(isinstance(values, Mapping), f"constraints.{field_name} must map operators to values, not {values!r}.")
    return [(get_operator(name), value) for name, value in values.items()]


def _parse_limit(operator: Operator, limit: Limit) -> float:
    is_valid = limit in (None, "constant") or (isinstance(limit, Integral) and int(limit) > 0)
    require(is_valid, f"constraints.arguments for {operator} must be a node count or 'constant', not {limit!r}.")
    return np.inf if limit is None else 0 if limit == "constant" else int(limit)
