"""The basis functions from which the local search and the regression stages build terms."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from vgp.arrays import Floats
from vgp.expressions.population import TreeBuilder
from vgp.operators import Operator
from vgp.operators import builtin as op
from vgp.search.terms.operands import OperandSample

type Sampler = Callable[[OperandSample], TreeBuilder]


class Argument(Enum):
    """Arguments without constants. An angle is a variable of magnitude below `Hyperparameters.max_angle`."""

    VARIABLE = auto()
    SIGNED_VARIABLE = auto()  # one with negative values
    RATIO = auto()
    DIFFERENCE = auto()
    ANGLE = auto()
    NEGATED_ANGLE = auto()
    ANGLE_DIFFERENCE = auto()
    ANGLE_PRODUCT = auto()
    ANGLE_SUM = auto()


@dataclass(frozen=True, eq=False)
class BasisFunction:
    """A function of one argument, and the arguments that each part of the search applies it to.

    Attributes
    ----------
    name : str
    function : Operator or callable
    samplers : tuple of (weight, callable)
        For the local search: random arguments, each with its relative frequency.
    argument_costs : mapping of Argument to float
        For the factors of monomials: the cost of the function of each kind of argument.
    cost : float
        What the function adds to the cost of a monomial ``m`` in ``function(rate * m)``.
    exact_rates : tuple of float
        The fixed rates with which it is a factor of a power law.
    factor_rates : tuple of float
        Likewise for trainable rates, as multiples of ``1 / median(abs(m))``.
    term_rates : tuple of float
        The trainable rates with which it is a term of a sum, in the same unit.
    has_own_dictionary : bool
        Whether sums of only this function are searched too.
    localize : callable or None
        For peaks, steps and kinks: maps the distances from the centers and the widths to the argument.
    grid_sizes : tuple of int
        The numbers of evenly spaced centers over a variable's range. The width equals their spacing.
    """

    name: str
    function: Operator | Callable[[TreeBuilder], TreeBuilder]
    samplers: tuple[tuple[float, Sampler], ...] = ()
    argument_costs: Mapping[Argument, float] = field(default_factory=dict)
    cost: float = 0.0
    exact_rates: tuple[float, ...] = ()
    factor_rates: tuple[float, ...] = ()
    term_rates: tuple[float, ...] = ()
    has_own_dictionary: bool = False
    localize: Callable[[TreeBuilder, Floats], TreeBuilder] | None = None
    grid_sizes: tuple[int, ...] = ()

    def __call__(self, argument: TreeBuilder) -> TreeBuilder:
        """Apply the function; raise `OperatorUnavailableError` if it needs an operator that is not allowed."""
        if isinstance(self.function, Operator):
            return argument.apply_operator(self.function)
        return self.function(argument)


def _get_operands(sample: OperandSample) -> TreeBuilder:
    return sample.x


_exp, _log = (BasisFunction(operator.name, operator) for operator in (op.exp, op.log))
_WIDE_RATES, _NARROW_RATES = (0.03, 0.2, 1.0, 5.0, 30.0), (0.3, 1.0, 3.0)
_GRID_SIZES = (8, 16, 32, 64, 128, 256)
_ANGLE_COSTS = {
    Argument.ANGLE: 1.5,
    Argument.ANGLE_DIFFERENCE: 2.5,
    Argument.ANGLE_PRODUCT: 3.0,
    Argument.ANGLE_SUM: 3.5,
}
_ARITHMETIC_OPERATORS = {
    op.add,
    op.sub,
    op.mul,
    op.div,
    op.pow,
    op.neg,
    op.square,
}  # the first three entries cover them

BASIS_FUNCTIONS = (
    BasisFunction(
        "identity",
        lambda u: u,
        samplers=(
            (6, lambda s: s.x * s.other.x),
            (5, lambda s: s.x / s.positive.x),
            (2, lambda s: s.x - s.other.x),
            (5, OperandSample.combine_linearly),
            (4, OperandSample.center_randomly),
            (4, lambda s: s.center_randomly() * s.other.center_randomly()),
            (2, lambda s: s.x / (s.positive.shift_positive() + s.positive.draw_widths(0.1, 3))),
            (2, lambda s: s.positive.x ** s.rng.normal(0, 2, s.count)),
        ),
        argument_costs={Argument.DIFFERENCE: 2.5},
    ),
    BasisFunction(
        "square",
        TreeBuilder.square,
        samplers=((1, _get_operands), (3, OperandSample.center_randomly)),
        argument_costs={Argument.DIFFERENCE: 2.8},
    ),
    BasisFunction(
        "reciprocal",
        lambda u: 1.0 / u,
        samplers=(
            (3, lambda s: s.positive.x),
            (4, OperandSample.shift_positive),
            (1, OperandSample.reflect_positive),
            (2, lambda s: s.center_randomly().square() + s.draw_widths(0.1, 2) ** 2),
        ),
        localize=lambda distance, width: distance.square() + width**2,  # a Lorentzian peak
        grid_sizes=_GRID_SIZES,
    ),
    BasisFunction("cube", op.cube, samplers=((1, _get_operands),)),
    BasisFunction("sqrt", op.sqrt, samplers=((1, _get_operands), (1, OperandSample.shift_positive))),
    BasisFunction(
        "abs",
        op.abs,
        samplers=((1, _get_operands), (3, OperandSample.center_randomly)),
        argument_costs={Argument.SIGNED_VARIABLE: 2.0},
        localize=lambda distance, _: distance,  # a kink
        grid_sizes=(32,),
    ),
    BasisFunction(
        "log",
        op.log,
        samplers=((3, lambda s: s.positive.x), (2, OperandSample.shift_positive)),
        argument_costs={Argument.VARIABLE: 2.0, Argument.RATIO: 3.5},
        cost=1.0,
        exact_rates=(1.0,),
        factor_rates=(0.01, 0.1, 1.0, 10.0),
    ),
    BasisFunction(
        "exp",
        op.exp,
        samplers=(
            (1, _get_operands),
            (5, lambda s: s.draw_signed_rates(0.2, 5) * s.x),
            (3, lambda s: -(s.draw_widths(0.2, 3) ** -2.0) * s.center_randomly().square()),
        ),
        argument_costs={Argument.ANGLE: 3.0, Argument.NEGATED_ANGLE: 3.0},
        term_rates=(*_NARROW_RATES, -0.1, -0.3, -1.0, -3.0, -10.0),
        has_own_dictionary=True,
        localize=lambda distance, width: -0.5 / width**2 * distance.square(),  # a Gaussian peak
        grid_sizes=_GRID_SIZES,
    ),
    *(
        BasisFunction(
            operator.name,
            operator,
            samplers=(
                (1, _get_operands),
                (3, lambda s: s.scale_randomly(0.1, 3)),
                (2, lambda s: s.add_random_phase(0.03, 1)),
            ),
            argument_costs=_ANGLE_COSTS,
            cost=1.0,
            exact_rates=(1.0, 0.5, 2.0, np.pi, 2 * np.pi),
            factor_rates=(0.5, 1.0),
            term_rates=(0.4, 0.8, 1.5, 2.5),
        )
        for operator in (op.sin, op.cos)
    ),
    BasisFunction(
        "tanh",
        op.tanh,
        samplers=(
            (1, _get_operands),
            (2, lambda s: s.scale_randomly(0.1, 3)),
            (5, lambda s: 1 / s.draw_widths(0.1, 2) * s.center_randomly()),
        ),
        cost=1.5,
        factor_rates=_NARROW_RATES,
        term_rates=_NARROW_RATES,
        localize=lambda distance, width: 1 / width * distance,  # a step
        grid_sizes=_GRID_SIZES[:4],
    ),
    BasisFunction("asin", op.asin, samplers=((1, _get_operands),), cost=2.0, exact_rates=(1.0,)),
    BasisFunction(
        "atan",
        op.atan,
        samplers=((1, _get_operands),),
        cost=2.0,
        exact_rates=(1.0,),
        factor_rates=(1.0,),
        term_rates=_NARROW_RATES,
    ),
    # A factor has a free exponent but no free offset, and a term has the reverse, so they need different functions.
    BasisFunction(
        "u + 1", lambda u: u + 1.0, exact_rates=(1.0, -1.0), factor_rates=(*_WIDE_RATES, -0.03, -0.2, -0.5, -2.0, -5.0)
    ),
    BasisFunction("expm1", lambda u: _exp(u) - 1.0, cost=1.0, factor_rates=(*_NARROW_RATES, 8.0, -0.3, -1.0, -3.0)),
    BasisFunction("exp(u) + 1", lambda u: _exp(u) + 1.0, cost=1.5, factor_rates=(1.0, 3.0, -1.0, -3.0)),
    BasisFunction("log1p", lambda u: _log(u + 1.0), cost=1.5, factor_rates=(0.3, 3.0), term_rates=_WIDE_RATES),
    BasisFunction(
        "1/(u + 1)", lambda u: 1.0 / (u + 1.0), cost=0.5, term_rates=(*_WIDE_RATES, -0.2), has_own_dictionary=True
    ),
    BasisFunction("1/sqrt(u + 1)", lambda u: (u + 1.0) ** -0.5, cost=1.0, term_rates=_WIDE_RATES),
    BasisFunction("logistic", lambda u: 1.0 / (_exp(u) + 1.0), cost=1.5, term_rates=(1.0, 3.0, 10.0)),
)


def extend_basis_functions(table: Collection[BasisFunction], operators: Iterable[Operator]) -> list[BasisFunction]:
    """Return `table` followed by a generic entry for each of `operators` that it lacks, such as a custom operator."""
    covered = {*_ARITHMETIC_OPERATORS, *(basis.function for basis in table)}
    return [*table, *(_build_generic_entry(operator) for operator in operators if operator not in covered)]


def _build_generic_entry(operator: Operator) -> BasisFunction:
    if operator.arity == 2:
        return BasisFunction(
            operator.name,
            lambda u: u,
            samplers=(
                (3, lambda s: s.x.apply_operator(operator, s.other.x)),
                (3, lambda s: s.x.apply_operator(operator, s.draw_values())),
            ),
        )
    return BasisFunction(
        operator.name,
        operator,
        samplers=(
            (3, _get_operands),
            (3, lambda s: s.draw_signed_rates(0.2, 5) * s.x),
            (3, lambda s: s.draw_signed_rates(0.2, 3) * s.center_randomly()),
        ),
        argument_costs={Argument.VARIABLE: 2.0},
        cost=1.0,
        exact_rates=(1.0,),
        factor_rates=_NARROW_RATES,
        term_rates=_NARROW_RATES,
    )
