"""Static analysis of trees: interval bounds, complexity penalties, constraints and simplification."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vgp.arrays import Floats, Ints, Mask
from vgp.expressions import NULL_NODE, Store
from vgp.expressions.postfix import Tree, fold_tree
from vgp.expressions.simplification import Simplifier, simplify_tree
from vgp.operators import CONSTANT, OPERATORS, Operator
from vgp.operators import builtin as op
from vgp.operators.intervals import UNBOUNDED, Interval, compute_bounds
from vgp.optimization.rounding import is_simple_number
from vgp.search.description_length import NATS_PER_NODE
from vgp.search.prior.constraints import ConstraintChecker
from vgp.search.terms.hyperparameters import Hyperparameters

_UNPENALIZED_OPERATORS = {op.add, op.sub, op.neg, op.square}
_MAX_PENALIZED_EXPONENT = 50.1  # not a multiple of 1/2, so that an unbounded exponent is penalized
_MAX_PENALIZED_CYCLES = 100


@dataclass(eq=False)
class ExpressionAnalyzer:
    """Computes and caches properties of the trees in `store` without evaluating them."""

    store: Store
    params: Hyperparameters
    operators: tuple[Operator, ...]
    max_size: int
    row_count: int
    checker: ConstraintChecker | None
    input_bounds: Sequence[Interval]  # of each column; the bounds of trees are computed over these
    data_bounds: Sequence[Interval]  # of each column in the training rows

    def __post_init__(self) -> None:
        # A short model may exceed `max_size` during the search, because rounding can remove its offset and coefficient.
        self.size_limit = self.max_size + 4 * (self.max_size < 12)
        self._bounds: dict[int, Interval] = {NULL_NODE: (0.0, 0.0), **dict(enumerate(self.input_bounds, 1))}
        self._signed_columns = [column for column, (low, _) in enumerate(self.data_bounds) if low < 0]
        # Among many columns some fit the noise by chance, so each use of a variable has a penalty.
        variable_count = self.store.variable_count
        variable_penalty = 2 * max(0.0, math.log(variable_count / self.params.free_column_count)) / NATS_PER_NODE
        self._penalties: dict[int, float] = dict.fromkeys(range(1, variable_count + 1), variable_penalty)

    @cached_property
    def data_range_analyzer(self) -> ExpressionAnalyzer:
        """An analyzer over the range of the training rows, without the margin."""
        return replace(self, input_bounds=self.data_bounds)

    def get_bounds(self, root: int) -> Interval:
        """Return an interval that contains the values of `root` over `input_bounds`."""
        bounds, get_left, get_right = self._bounds, self.store.left.item, self.store.right.item
        stack = [] if root in bounds else [root]
        while stack:
            node = stack.pop()
            left, right = get_left(node), get_right(node)
            if left not in bounds or right not in bounds:
                stack += (node, *(child for child in (left, right) if child not in bounds))
            elif left == NULL_NODE:
                bounds[node] = (self.store.value.item(node),) * 2
            else:
                operator = OPERATORS[self.store.code.item(node)]
                bounds[node] = compute_bounds(operator, *(bounds[left], bounds[right])[: operator.arity])
                self._penalties[node] = self._compute_node_penalty(node, operator, left, right)
        return bounds[root]

    def has_singularity(self, root: int) -> bool:
        """Return whether `root` may be unbounded or undefined within `input_bounds`."""
        return self.get_bounds(root) == UNBOUNDED

    def get_complexity_penalty(self, root: int) -> float:
        """Return the capacity of `root` to fit noise beyond what its size accounts for, in nodes."""
        self.get_bounds(root)
        return self._penalties.get(root, 0.0)

    def compute_product_penalty(self, size: int) -> float:
        """Return the penalty in nodes of a product of `size` nodes. Long products are local optima of the search."""
        return self.params.product_penalty * max(0, size - self.params.free_product_size)

    def compute_complexities(self, roots: Ints) -> Ints:
        """Return the sizes of `roots`, with each operator counted at the cost that the constraints give it."""
        return self.checker.compute_complexities(self.store, roots) if self.checker else self.store.size[roots]

    def check_constraints(self, roots: Ints) -> Mask:
        """Return whether each tree satisfies the constraints, or could after losing its offset and coefficient."""
        if self.checker is None:
            return np.ones(len(roots), bool)
        extra_depth = int(self.checker.max_depth < 3)
        return self.checker.check_trees(self.store, roots, self.size_limit - self.max_size, extra_depth)

    def is_allowed(self, tree: Tree) -> bool:
        """Return whether `tree` satisfies the constraints and has only allowed operators and finite constants."""
        if self.checker and not self.checker.check_trees(self.store, np.array([self.store.insert_tree(tree)]))[0]:
            return False
        return all(
            math.isfinite(node) if isinstance(node, float) else isinstance(node, tuple) or node in self.operators
            for node in tree
        )

    def split_coefficient(self, root: int) -> tuple[float, int]:
        """Return a coefficient and a simplified term whose product is `root`."""
        tree = self._remove_redundant_abs(root)
        coefficient, term = Simplifier(
            self.operators, factorize=False, signed_columns=self._signed_columns
        ).split_coefficient(tree)
        is_valid = coefficient and math.isfinite(coefficient) and self.is_allowed(term)
        if is_valid and self._compute_complexity(term) <= self._compute_complexity(tree):
            return coefficient, self._insert_simplified(term, root)
        return 1.0, root

    def simplify_formula(self, root: int) -> int:
        """Return `root` simplified, unless the result is not allowed or is larger than an allowed `root`."""
        original = self.store.extract_tree(root)
        tree = simplify_tree(self._remove_redundant_abs(root), self.operators, self._signed_columns)
        if self.checker and (expensive := set(filter(self.checker.has_extra_cost, self.operators))):
            # x*x may cost less than x**2.
            cheaper = simplify_tree(tree, set(self.operators) - expensive, self._signed_columns)
            if self.is_allowed(cheaper) and self._compute_complexity(cheaper) < self._compute_complexity(tree):
                tree = cheaper
        is_larger = self._compute_complexity(tree) > self._compute_complexity(original)
        if not self.is_allowed(tree) or (is_larger and self.is_allowed(original)):
            return root
        return self._insert_simplified(tree, root)

    def _insert_simplified(self, tree: Tree, source: int) -> int:
        """Insert `tree`, a simplified form of the root `source`, and carry over the trainable flags.

        A constant that occurs in `source`, up to sign, keeps its flag. The simplifier has computed any other: it is
        fixed if it is a simple number, like the exponent that replaces x*x*x*x, or if nothing in `source` is trainable.
        """
        store = self.store
        nodes = store.find_reachable_nodes(np.array([source]), store.has_constants.__getitem__)
        nodes = nodes[store.code[nodes] == CONSTANT]
        flags = dict(zip(np.abs(store.value[nodes]).tolist(), store.is_trainable[nodes].tolist(), strict=True))

        def intern_constant(value: float) -> int:
            is_trainable = flags.get(abs(value))
            if is_trainable is None:
                is_trainable = any(flags.values()) and not is_simple_number(np.array(value))
            return store.intern_constant(value, is_trainable)

        return fold_tree(tree, lambda column: column + 1, intern_constant, store.intern_operation)

    def _compute_complexity(self, tree: Tree) -> int:
        return self.compute_complexities(np.array([self.store.insert_tree(tree)])).item() if self.checker else len(tree)

    def _remove_redundant_abs(self, root: int) -> Tree:
        """Replace `abs(u)` in `root` by `u` or `-u` if the bounds of `u` over the training range have one sign."""
        store, tree = self.store, self.store.extract_tree(root)
        if op.abs not in tree:
            return tree

        def rebuild_node(operator: Operator, *children: int) -> int:
            low, high = self.data_range_analyzer.get_bounds(children[0]) if operator is op.abs else UNBOUNDED
            return children[0] if low >= 0 else store.intern_operation(op.neg if high <= 0 else operator, *children)

        rebuilt = fold_tree(tree, lambda column: column + 1, store.intern_constant, rebuild_node)
        return tree if self.has_singularity(rebuilt) > self.has_singularity(root) else store.extract_tree(rebuilt)

    def _compute_node_penalty(self, node: int, operator: Operator, left: int, right: int) -> float:
        params, store = self.params, self.store
        inherited = self._penalties.get(left, 0.0) + self._penalties.get(right, 0.0)
        if operator in _UNPENALIZED_OPERATORS:
            return inherited
        if operator in (op.mul, op.div):
            if store.code.item(left) != CONSTANT:
                return inherited + self.compute_product_penalty(store.size.item(node))
            return inherited - params.linear_discount * (operator is op.mul and right <= store.variable_count)
        nesting = params.nesting_penalty * (inherited > 0)
        if operator is op.pow:
            exponent = min(max(map(abs, self._bounds[right])), _MAX_PENALIZED_EXPONENT)
            penalty = 2 * params.function_penalty + nesting + params.exponent_penalty * exponent
            return inherited + (0.0 if (2 * exponent).is_integer() else penalty)
        low, high = self._bounds[left]
        cycles = (high - low) / math.tau if operator in (op.sin, op.cos) else 0
        frequency = params.frequency_penalty * math.log2(1 + min(cycles, _MAX_PENALIZED_CYCLES))
        aliasing = params.aliasing_penalty * (params.max_cycles_per_row * self.row_count < cycles < math.inf)
        return inherited + params.function_penalty + nesting + frequency + aliasing


def compute_input_bounds(
    X: Floats, ranges: tuple[Floats, Floats], margin: float
) -> tuple[list[Interval], list[Interval]]:
    """Return the `ranges` of the columns of `X`, first widened by the fraction `margin` and then as they are.

    A column of one sign keeps that sign in the widened range. It reaches zero unless its smallest magnitude is more
    than half the nearest decile.
    """
    low, high = np.array(ranges, float)
    low_decile, high_decile = np.quantile(X[:: 1 + len(X) // 2000].astype(float), [0.1, 0.9], axis=0)
    padding = margin * (high - low)
    wide_low = np.where(low >= 0, np.maximum(low - padding, low / 4) * (low > low_decile / 2), low - padding)
    wide_high = np.where(high <= 0, np.minimum(high + padding, high / 4) * (high < high_decile / 2), high + padding)
    return [*zip(wide_low.tolist(), wide_high.tolist(), strict=True)], [*zip(low.tolist(), high.tolist(), strict=True)]
