"""The sequence of regression and decomposition stages, in rounds of increasing dictionary size."""

from functools import partial

from vgp.optimization.product_regression import Selection
from vgp.search.terms import dictionary
from vgp.search.terms.backsolving import Backsolver, NestedSolver
from vgp.search.terms.common_factor import solve_common_factor
from vgp.search.terms.decomposition import BALANCED_SELECTION, WIDE_SELECTION, DecompositionStage, Solver
from vgp.search.terms.dictionary import DictionarySize
from vgp.search.terms.factors import Level
from vgp.search.terms.phase_search import solve_sinusoid
from vgp.search.terms.piecewise import solve_piecewise, solve_three_pieces
from vgp.search.terms.power_law_argument import solve_power_law_argument
from vgp.search.terms.regression_stage import RegressionStage
from vgp.search.terms.sparse_regression import solve_implicit, solve_linear, solve_nonlinear, solve_product
from vgp.search.terms.target_transforms import (
    EXP,
    FOURTH_POWER,
    IDENTITY,
    INVERSE_SQUARE,
    LOG,
    LOG_MAGNITUDE,
    RECIPROCAL,
    SINE,
    SQUARE,
    TANGENT,
)

# A power law times up to three factors: a/(x**5*(exp(b/(x*T)) - 1))
PRODUCT = RegressionStage("product", dictionary.build_log_factor_dictionaries, solve_product, 8, 28)
# A few monomials, or a quotient of such sums: (u + v)/(1 + u*v/c**2)
SUM = RegressionStage("sum", dictionary.build_monomial_dictionaries, solve_linear, 3, 1)
RATIONAL = RegressionStage(
    "rational", dictionary.build_monomial_dictionaries, partial(solve_linear, rational=True), 3, 2
)
# A quotient of low-degree polynomials with any number of terms
IMPLICIT = RegressionStage("implicit", dictionary.build_polynomial_dictionaries, solve_implicit, 3, 2, max_rows=500)
# A few terms with constants inside: a*exp(-b*t) + c*exp(-d*t)
NONLINEAR = RegressionStage("nonlinear", dictionary.build_product_dictionaries, solve_nonlinear, 8, 20)
# Such terms plus a quadratic in each variable: 3*cos(2.4*a/b) + c**2 - 0.7*a
QUADRATIC_BASE = RegressionStage("quadratic_base", dictionary.build_quadratic_base_dictionaries, solve_nonlinear, 8, 40)
# Peaks, steps or kinks on a linear baseline
LOCALIZED = RegressionStage(
    "localized", dictionary.build_localized_dictionaries, solve_nonlinear, 8, 0, max_rows=500, max_variables=3
)


type Stage = RegressionStage | DecompositionStage


def build_round(count: int, is_fully_relative: bool = False, reduces_variables: bool = False) -> list[Stage]:
    """Return one round of regression stages, whose dictionaries have on the order of `count` monomials."""
    polynomial_count = min(count // 3, 220)  # twice this is about the number of rows
    stages = [
        (PRODUCT, LOG_MAGNITUDE, count, 0),
        (SUM, IDENTITY, 3 * count, 0),
        (RATIONAL, IDENTITY, count, 0),
        (IMPLICIT, IDENTITY, polynomial_count, 0),
        *([(LOCALIZED, IDENTITY, 0, 0)] if count in (100, 5000) else []),
        (NONLINEAR, IDENTITY, count // 3, 0),
        (QUADRATIC_BASE, IDENTITY, min(count, 300), 0),
        (PRODUCT, LOG_MAGNITUDE, count, 1),
        (RATIONAL, LOG, count, 0),
        *((IMPLICIT, transform, polynomial_count, 0) for transform in (SQUARE, LOG) if count <= 1000),
    ]
    return [
        stage._replace(
            transform=transform,
            size=DictionarySize(monomial_count, function_count),
            is_fully_relative=is_fully_relative,
            reduces_variables=reduces_variables,
        )
        for stage, transform, monomial_count, function_count in stages
    ]


def build_direct_round(level: Level, selection: Selection) -> list[Stage]:
    """Return the stages that backsolve the whole target, and the one that splits it at a breakpoint."""
    backsolve = partial(Backsolver, level=level, selection=selection)
    backsolve_quotient = partial(backsolve, level=Level.LAURENT, has_denominator=True)
    is_largest = level is Level.BIVARIATE
    solvers: list[tuple[str, tuple[Solver, ...], float]] = [
        ("sparse", (backsolve(IDENTITY), backsolve(IDENTITY, has_denominator=True)), 10),
        ("root", tuple(map(backsolve, (SQUARE, INVERSE_SQUARE, RECIPROCAL))), 14),
        ("piecewise", (partial(solve_piecewise, level=Level.POLYNOMIAL if is_largest else level),), 4),
        ("inverse", (backsolve(LOG), backsolve(EXP, level=level if is_largest else Level.LAURENT)), 8),
        ("inverse", (*map(backsolve, (SINE, TANGENT)), *map(backsolve_quotient, (SINE, TANGENT))), 2),
    ]
    return [DecompositionStage(name, each, cost, peels=False) for name, each, cost in solvers]


def build_peeling_round(weight_quantile: float) -> list[Stage]:
    """Return the stages that explain the remainder after peeling."""
    backsolve = partial(Backsolver, weight_quantile=weight_quantile)
    solvers: list[tuple[str, tuple[Solver, ...]]] = [
        ("peeled", (backsolve(SQUARE, Level.LAURENT), backsolve(IDENTITY, Level.LAURENT, has_denominator=True))),
        ("sinusoid", (solve_sinusoid,)),
        ("peeled", (backsolve(EXP, Level.POLYNOMIAL, selection=BALANCED_SELECTION, has_multiplier=True),)),
        ("peeled", (backsolve(SQUARE, Level.UNIVARIATE), backsolve(EXP, Level.UNIVARIATE))),
        ("peeled", (backsolve(FOURTH_POWER, Level.UNIVARIATE), backsolve(EXP, Level.UNIVARIATE, has_denominator=True))),
        ("peeled", (backsolve(SQUARE, Level.POLYNOMIAL), backsolve(SQUARE, Level.LAURENT, has_denominator=True))),
    ]
    return [DecompositionStage(name, each, 20 if name == "sinusoid" else 4 + 10 * len(each)) for name, each in solvers]


def build_nested_round(level: Level) -> list[Stage]:
    """Return the stages for long products, three pieces and nested functions."""
    root = Backsolver(SQUARE, Level.LAURENT, has_outer_sum=True)
    logarithm = Backsolver(EXP, Level.POLYNOMIAL, selection=BALANCED_SELECTION, has_multiplier=True)
    quotients = Backsolver(INVERSE_SQUARE, Level.LAURENT), Backsolver(SQUARE, Level.LAURENT, has_denominator=True)
    nested_solvers = NestedSolver(EXP, root), NestedSolver(SQUARE, root), NestedSolver(SQUARE, logarithm)
    return [
        DecompositionStage("common_factor", (solve_common_factor,), 6, peels=False),
        DecompositionStage("piecewise", (partial(solve_three_pieces, level=level),), 4, peels=False),
        DecompositionStage("nested", (root, NestedSolver(RECIPROCAL, root), *quotients), 14, peels=False),
        DecompositionStage("power_law_argument", (solve_power_law_argument,), 14),
        DecompositionStage("nested", (Backsolver(LOG, Level.UNIVARIATE), *nested_solvers), 26),
    ]


_FIRST_NESTED_ROUND = build_nested_round(Level.POLYNOMIAL)
_FIRST_ROUND, _FIRST_PEELING_ROUND = build_round(100), build_peeling_round(0.5)
# These few are cheap and find most short formulas, so a search that restarts early runs them again.
FIRST_STAGES = (PRODUCT._replace(name="power_law", overhead=0, transform=LOG_MAGNITUDE), *_FIRST_ROUND[:4])
STAGES = (
    *FIRST_STAGES,
    *build_direct_round(Level.BIVARIATE, BALANCED_SELECTION),
    *_FIRST_NESTED_ROUND[:1],
    *_FIRST_PEELING_ROUND[:1],
    *_FIRST_ROUND[4:7],
    *build_round(300, reduces_variables=True)[:1],
    *_FIRST_NESTED_ROUND[1:3],
    *_FIRST_PEELING_ROUND[1:2],
    *_FIRST_NESTED_ROUND[3:4],
    *_FIRST_PEELING_ROUND[2:],
    *_FIRST_NESTED_ROUND[4:],
    *_FIRST_ROUND[7:],
    *build_direct_round(Level.UNIVARIATE, WIDE_SELECTION),
    *build_nested_round(Level.UNIVARIATE)[:4],
    *build_round(700, reduces_variables=True),
    *build_peeling_round(0.85),
    *build_round(1000, is_fully_relative=True),
    *build_direct_round(Level.BIVARIATE, WIDE_SELECTION),
    *build_nested_round(Level.UNIVARIATE),
    *build_peeling_round(0.5),
    *build_round(5000),
    *build_peeling_round(0.85),
    *build_round(3000, is_fully_relative=True, reduces_variables=True),
)
