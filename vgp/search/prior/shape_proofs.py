"""Proofs of lower bounds on a formula or its derivatives over a box, by interval branch and bound."""

import heapq
import math
from collections.abc import Sequence
from functools import reduce
from itertools import permutations
from typing import Any, NamedTuple

from vgp.arrays import Array, Namespace
from vgp.expressions.postfix import Tree, Variable, find_used_columns, fold_tree, renumber_variables
from vgp.operators import Operator, builtin
from vgp.operators.derivatives import differentiate_program
from vgp.operators.intervals import UNBOUNDED, Interval, compute_program_bounds
from vgp.operators.tracing import Program, trace_function

type Point = list[float]

CLIP_OPERATORS = {1.0: builtin.max, -1.0: builtin.min}  # by the sign of the bound that they enforce
_MAX_OPERATIONS, _MIN_BOXES = 12_000, 40  # the budget of one proof: steps of the gradient program, over all boxes
_REFINEMENT_BOXES = 20  # examined after the first violation, to find a larger one
_MIN_RELATIVE_WIDTH = 1e-14
_EDGE_FRACTION = 1e-12  # of the domain's width, left out at each end for derivatives: that of sqrt(x) is infinite at 0


class ShapeCondition(NamedTuple):
    """The condition ``sign * derivative >= bound``, for the derivative of this `order` with respect to `column`."""

    description: str
    sign: float
    bound: float
    order: int = 0
    column: int = 0


def find_counterexample(tree: Tree, condition: ShapeCondition, domain: Sequence[Interval]) -> Point | None:
    """Return None if `tree` provably satisfies `condition` on `domain`, and otherwise the worst point found."""
    columns, point = find_used_columns(tree), [low for low, _ in domain]
    box = [domain[column] for column in columns]
    if condition.order:
        if condition.column not in columns:
            return None
        tree, box = _reduce_dependency(tree, condition.column), list(map(_remove_edges, box))
    tree = renumber_variables(tree, {column: index for index, column in enumerate(columns)})

    def compute_values(xp: Namespace, *inputs: Array) -> Array:
        values = fold_tree(tree, inputs.__getitem__, float, lambda operator, *args: operator.function(xp, *args))
        return condition.sign * values

    try:
        program = trace_function.__wrapped__(compute_values, len(columns))  # the cache would keep every formula
        for _ in range(condition.order):
            program = differentiate_program(program, [columns.index(condition.column)], has_impulses=True)
        if (worst := _minimize_program(program, box, condition.bound)) is None:
            return None
    except ArithmeticError, TypeError:  # an operation on constants has no real result
        return point
    for column, value in zip(columns, worst, strict=True):
        point[column] = value
    return point


def remove_clips(tree: Tree, condition: ShapeCondition) -> Tree:
    """Return `tree` without an outer ``max(_, number)`` or ``min(_, number)`` that preserves `condition`."""
    while condition.order and tree[-1] in CLIP_OPERATORS.values() and isinstance(tree[-2], float):
        if condition.order == 2 and tree[-1] is not CLIP_OPERATORS[condition.sign]:
            break
        tree = tree[:-2]
    return tree


def _remove_edges(interval: Interval) -> Interval:
    low, high = interval
    margin = min(max(_EDGE_FRACTION * (high - low), math.ulp(low), math.ulp(high)), (high - low) / 2)
    return low + margin, high - margin


def _minimize_program(program: Program, domain: list[Interval], bound: float) -> Point | None:
    """Return None if the result of `program` is provably at least `bound` on `domain`, else the lowest point found.

    A box is discarded by the natural interval extension or by the mean value form. It is reduced to a face along each
    input in which `program` is monotonic, and otherwise bisected.
    """
    if compute_program_bounds(program, domain)[0][0] >= bound:
        return None
    gradient = differentiate_program(program, range(len(domain)), has_impulses=True)
    # The queue is ordered by the parent's lower bound, and then last in, first out, which isolates a pole quickly.
    queue, lowest = [(-math.inf, 0, domain)], (math.inf, [low for low, _ in domain])
    remaining_count = max(_MIN_BOXES, _MAX_OPERATIONS // (len(gradient.steps) + _MIN_BOXES))
    while queue and remaining_count:
        box, remaining_count = heapq.heappop(queue)[2], remaining_count - 1
        if (low := compute_program_bounds(program, box)[0][0]) >= bound:
            continue
        center = [(start + stop) / 2 for start, stop in box]
        value = compute_program_bounds(program, [(x, x) for x in center])[0][0]
        if (lowest := min(lowest, (value, center)))[0] < bound:
            remaining_count = min(remaining_count, _REFINEMENT_BOXES)
        widths = [(b - a) / (stop - start or 1) for (a, b), (start, stop) in zip(box, domain, strict=True)]
        if max(widths, default=0) < _MIN_RELATIVE_WIDTH:
            return min(lowest, (low, center))[1]
        slopes = compute_program_bounds(gradient, box) if low > -math.inf else [UNBOUNDED]
        if UNBOUNDED not in slopes:
            pairs = list(zip(box, slopes, strict=True))
            face = [
                (a, a) if min_slope >= 0 else (b, b) if max_slope <= 0 else (a, b)
                for (a, b), (min_slope, max_slope) in pairs
            ]
            widths = [(b - a) / 2 * max(-min_slope, max_slope) for (a, b), (min_slope, max_slope) in pairs]
            if (low := max(low, value - sum(widths))) >= bound:
                continue
            if face != box:
                heapq.heappush(queue, (low, remaining_count, face))
                continue
        index = widths.index(max(widths))
        for half in (box[index][0], center[index]), (center[index], box[index][1]):
            heapq.heappush(queue, (low, remaining_count, [*box[:index], half, *box[index + 1 :]]))
    return lowest[1] if queue or lowest[0] < bound else None


class _Product(NamedTuple):
    numerators: tuple[Tree, ...]
    denominators: tuple[Tree, ...] = ()


def _reduce_dependency(tree: Tree, column: int) -> Tree:
    """Rewrite the products in `tree` so that the interval bounds of its derivatives by `column` are tighter.

    The factors without `column` are grouped, and ``u/(c + k*u)`` becomes ``(1 - c/(c + k*u))/k``. The derivative of a
    saturation curve is otherwise a difference of nearly equal terms.
    """
    summands: dict[Tree, tuple[_Product, ...]] = {}

    def has_column(factor: Tree) -> bool:
        return Variable(column) in factor

    def multiply_factors(numerators: list[Tree], denominators: list[Tree]) -> Tree:
        product: Tree = reduce(lambda a, b: (*a, *b, builtin.mul), numerators or [(1.0,)])
        return reduce(lambda a, b: (*a, *b, builtin.div), denominators, product)

    def build_product(product: _Product) -> Tree:
        numerators, denominators = map(list, product)
        for total in product.denominators:
            for varying, fixed in permutations(summands.get(total, ()), 2):
                shared = list(filter(has_column, varying.numerators))
                others = *varying.denominators, *fixed.numerators, *fixed.denominators
                if len(shared) == 1 and shared[0] in numerators and not any(map(has_column, others)):
                    numerators.remove(shared[0])
                    denominators.remove(total)
                    numerators += (1.0, *build_product(fixed), *total, builtin.div, builtin.sub), *varying.denominators
                    denominators += [factor for factor in varying.numerators if factor not in shared]
        fixed_part, varying_part = (
            [[factor for factor in side if has_column(factor) == is_varying] for side in (numerators, denominators)]
            for is_varying in (False, True)
        )
        return multiply_factors([multiply_factors(*part) for part in (fixed_part, varying_part) if any(part)], [])

    def apply_operator(operator: Operator, *children: _Product) -> _Product:
        if operator in (builtin.mul, builtin.div):
            left, right = children[0], children[1][:: 1 if operator is builtin.mul else -1]
            return _Product(left[0] + right[0], left[1] + right[1])
        factor = (*(node for child in children for node in build_product(child)), operator)
        if operator is builtin.add:
            summands[factor] = children
        return _Product((factor,))

    def build_leaf(node: Any) -> _Product:
        return _Product(((node,),))

    return build_product(fold_tree(tree, lambda index: build_leaf(Variable(index)), build_leaf, apply_operator))
