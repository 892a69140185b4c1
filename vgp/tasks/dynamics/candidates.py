"""Candidate systems as sums of terms, and the dictionary from which their terms are drawn."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations, combinations_with_replacement, islice, product
from math import comb
from typing import Any, Self

from vgp.arrays import Floats
from vgp.expressions.polynomials import Monomial, Polynomial, make_monomial
from vgp.expressions.postfix import Tree, Variable
from vgp.expressions.simplification import Simplifier
from vgp.operators import Operator, builtin
from vgp.tasks.metrics import compute_rms

_MAX_DICTIONARY_TERMS = 400
_MAX_MONOMIALS, _MAX_DEGREE = 60, 5
_MAX_PRODUCT_VARIABLES = 4  # with more variables, functions are not multiplied by variables
# The complexity of a term is in units of one factor of a monomial.
_FUNCTION_COMPLEXITY = 2.5
_OPERATOR_COMPLEXITIES = {
    **dict.fromkeys((builtin.mul, builtin.neg), 0.0),
    **dict.fromkeys((builtin.add, builtin.sub, builtin.square), 1.0),
    **dict.fromkeys((builtin.cube, builtin.div), 2.0),
    builtin.pow: 3.0,
}
_UNARY_FUNCTIONS = builtin.sin, builtin.cos, builtin.exp, builtin.log, builtin.sqrt, builtin.abs, builtin.tanh


@dataclass(frozen=True)
class Term:
    """A tree that a coefficient multiplies. Its constants are fitted, except integer exponents and a leading 1."""

    tree: Tree

    @cached_property
    def free_indices(self) -> list[int]:
        """The node indices of the constants that are fitted."""
        return [
            index
            for index, (node, successor) in enumerate(zip(self.tree, (*self.tree[1:], None), strict=True))
            if isinstance(node, float)
            and not (successor is builtin.pow and node.is_integer())
            and (index, node) != (0, 1.0)
        ]

    @cached_property
    def structure(self) -> str:
        """A key that is equal for terms that differ only in their fitted constants."""
        return repr([None if index in self.free_indices else node for index, node in enumerate(self.tree)])

    @cached_property
    def complexity(self) -> float:
        """The degree of a monomial, extended to other operators."""
        operators = (node for node in self.tree if isinstance(node, Operator))
        variable_count = sum(isinstance(node, Variable) for node in self.tree)
        return variable_count + sum(_OPERATOR_COMPLEXITIES.get(node, _FUNCTION_COMPLEXITY) for node in operators)


@dataclass(frozen=True)
class Equation:
    """A right-hand side: the sum of `terms`, each multiplied by its entry of `coefficients`."""

    terms: tuple[Term, ...] = ()
    coefficients: tuple[float, ...] = ()

    @classmethod
    def from_tree(cls, tree: Tree, operators: Collection[Operator]) -> Self:
        """Split `tree` into its additive terms."""
        simplifier = Simplifier(operators)
        polynomial = _expand_terms(simplifier, tree)
        terms = tuple(Term(simplifier.writer.write_product(1.0, monomial)) for monomial in polynomial)
        return cls(terms, tuple(polynomial.values()))

    @cached_property
    def structure(self) -> tuple[str, ...]:
        """A key that is equal for equations that differ only in their fitted constants."""
        return tuple(sorted(term.structure for term in self.terms))

    @property
    def parameter_count(self) -> int:
        """The number of coefficients and inner constants."""
        return sum(1 + len(term.free_indices) for term in self.terms)

    def build_tree(self) -> tuple[Tree, list[int]]:
        """Return the sum, and the node indices of its parameters: each coefficient, then that term's constants."""
        tree, indices = list[Any](), list[int]()
        for term, coefficient in zip(self.terms, self.coefficients, strict=True):
            indices += [len(tree), *(len(tree) + 1 + index for index in term.free_indices)]
            tree += [coefficient, *term.tree, builtin.mul, *([builtin.add] if tree else [])]
        return tuple(tree) or (0.0,), indices

    def replace_parameters(self, values: Iterator[float]) -> Self:
        """Return the equation with the next `parameter_count` of `values`, in the order of `build_tree`."""
        terms, coefficients = [], []
        for term in self.terms:
            coefficients.append(next(values))
            constants = {index: next(values) for index in term.free_indices}
            terms.append(Term(tuple(constants.get(i, node) for i, node in enumerate(term.tree))) if constants else term)
        return type(self)(tuple(terms), tuple(coefficients))


def build_dictionary(X: Floats, formulas: Iterable[Tree], operators: Collection[Operator]) -> list[Term]:
    """Return monomials, the terms of `formulas`, and functions of the variables, as far as `operators` express them.

    `X` holds typical values of the variables, which set the starting values of inner constants.
    """
    simplifier, variables = Simplifier(operators), [(Variable(column),) for column in range(X.shape[1])]
    functions = [term for tree in _generate_functions(X) for term in simplifier.to_polynomial(tree)]
    factors = variables if len(variables) <= _MAX_PRODUCT_VARIABLES else []
    monomials = chain(
        _generate_monomials(variables),
        *(_expand_terms(simplifier, tree) for tree in formulas),
        functions,
        (make_monomial((*function, (factor, 1.0))) for function, factor in product(functions, factors)),
    )
    trees = dict.fromkeys(simplifier.writer.write_product(1.0, monomial) for monomial in monomials)
    allowed = (tree for tree in trees if all(node in operators for node in tree if isinstance(node, Operator)))
    return list(map(Term, islice(allowed, _MAX_DICTIONARY_TERMS)))


def _expand_terms(simplifier: Simplifier, tree: Tree) -> Polynomial:
    """Return the additive terms of `tree`, each distributed over its first factor that is a sum."""
    expanded: Polynomial = {}
    for term, coefficient in simplifier.to_polynomial(tree).items():
        factor = next((base for base, power in term if power == 1 and base[-1] in (builtin.add, builtin.sub)), None)
        if factor is None or factor == tree:
            expanded[term] = expanded.get(term, 0.0) + coefficient
            continue
        for inner, inner_coefficient in _expand_terms(simplifier, factor).items():
            monomial = make_monomial((*term, (factor, -1.0), *inner))
            expanded[monomial] = expanded.get(monomial, 0.0) + coefficient * inner_coefficient
    return expanded


def _generate_monomials(variables: Sequence[Tree]) -> Iterator[Monomial]:
    """Yield the monomials up to degree 1, and of further degrees while there are few."""
    for degree in range(_MAX_DEGREE + 1):
        if degree <= 1 or comb(len(variables) + degree, degree) <= _MAX_MONOMIALS * (3 if degree == 2 else 1):
            for factors in combinations_with_replacement(variables, degree):
                yield make_monomial((factor, 1.0) for factor in factors)


def _generate_functions(X: Floats) -> Iterator[Tree]:
    """Yield elementary functions of each variable, saturating and exponential ones, and sinusoids of differences."""
    for column, values in enumerate(X.T):
        x, scale = Variable(column), compute_rms(values) or 1.0
        changes_sign = values.min() < 0 < values.max()
        yield from ((x, function) for function in _UNARY_FUNCTIONS if changes_sign or function is not builtin.abs)
        yield 1.0, x, builtin.div
        for half_saturation in (0.3 * scale, 1.5 * scale):
            yield x, x, half_saturation, builtin.add, builtin.div
            for numerator in ((1.0,), (x,), (x, builtin.square)):
                yield *numerator, x, builtin.square, half_saturation * half_saturation, builtin.add, builtin.div
        yield -1.5 / scale, x, builtin.mul, builtin.exp
        yield 1.5 / scale, x, builtin.mul, builtin.tanh
        yield x, 1.4, builtin.pow
    if X.shape[1] <= _MAX_PRODUCT_VARIABLES:
        for left, right in combinations(map(Variable, range(X.shape[1])), 2):
            yield from ((left, right, builtin.sub, function) for function in (builtin.sin, builtin.cos))
