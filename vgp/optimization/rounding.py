"""Rounding of fitted constants: to round numbers such as 2, 1/3 or π, and to their significant digits."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats, Ints, Mask
from vgp.evaluation import Objective, Tape, build_evaluator
from vgp.evaluation.context import ExecutionContext
from vgp.evaluation.numpy_backend import NumpyBackend
from vgp.evaluation.parameters import ParameterLayout
from vgp.expressions import Expression, Population, Store
from vgp.expressions.postfix import round_to_digits
from vgp.random_streams import sample_row_indices

type RoundNumberFinder = Callable[[float, float], tuple[float, float]]  # has the signature of `find_round_number`

_MAX_DECIMAL_DIGITS = 6  # of a decimal that counts as round
_PRIOR_DECADES = 5.0  # the width of the log-uniform prior of a constant that is not round
_MIN_LOG_ODDS = 1.5  # for a round number to be proposed
_MAX_RELATIVE_ERROR = 0.05  # a less precise constant is rounded only to 0 or ±1
_SAVED_NODES = {0.0: 4, 1.0: 2}  # by the magnitude that a constant is rounded to
_SINGLE_ROUNDING_COUNT = 2
_MIN_DIGITS, _MAX_DIGITS = 4, 17
_SAMPLE_ROWS = 256
_NOISE_TOLERANCE = 0.01  # of the first decile of the absolute errors: about 0.001 standard deviations of normal noise
_NOISE_TOLERANCE_ROWS = 50_000  # with more, the tolerance shrinks as the standard errors do


def _build_prior() -> dict[float, float]:
    """Return the prior probability of each simple number."""
    prior = {float(integer): 0.12 / integer**1.5 for integer in range(1, 101)}
    for numerator in range(1, 9):
        for denominator in range(1, 13):
            if math.gcd(numerator, denominator) == 1:
                prior.setdefault(numerator / denominator, 0.12 / (numerator * denominator) ** 1.5)
                for exponent, weight in ((1, 0.02), (-1, 0.02), (2, 0.003), (-2, 0.003)):
                    prior[numerator / denominator * math.pi**exponent] = weight / (numerator * denominator)
    return prior | {math.sqrt(2): 0.003, math.sqrt(0.5): 0.003, 1 / math.sqrt(math.tau): 0.002}


_SIMPLE_NUMBERS, _PRIOR = np.array(sorted(_build_prior().items())).T


class Rounding(NamedTuple):
    """The constants of one formula after some of them have been rounded."""

    constants: Floats  # those that are not rounded are at their conditional optimum, to first order
    is_rounded: Mask
    bonus_nats: float  # the loss of log-likelihood that the round values justify


def is_simple_number(values: Floats) -> Mask:
    """Return whether each value is 0, a small integer, a simple fraction or such a multiple of a power of π."""
    magnitudes = np.abs(values)
    indices = np.minimum(np.searchsorted(_SIMPLE_NUMBERS, magnitudes), len(_SIMPLE_NUMBERS) - 1)
    is_simple: Mask = (_SIMPLE_NUMBERS[indices] == magnitudes) | (magnitudes == 0)
    return is_simple


def is_round_number(values: Floats) -> Mask:
    """Return whether each value is a simple number or a decimal of at most six digits."""
    is_short: Mask = round_to_digits(values, _MAX_DECIMAL_DIGITS) == values
    return is_simple_number(values) | is_short


def mark_trainable(store: Store, roots: Ints, is_exact: Callable[[Floats], Mask] = is_round_number) -> Ints:
    """Return `roots` with the trainable flag on every constant whose value is not `is_exact`.

    This is for formulas that come from text or from an `Expression`, which hold no flags.
    """
    layout = ParameterLayout(store, roots)
    values = store.value[layout.nodes[layout.parameters]]
    return layout.build_roots(values, ~is_exact(values))


def find_round_number(value: float, standard_error: float) -> tuple[float, float]:
    """Return the most probable round number for an estimate, and the posterior log odds that it is the true value."""
    magnitude, candidates, prior = abs(value), _SIMPLE_NUMBERS, _PRIOR
    if standard_error < 1e-8 * magnitude:  # only at this precision is agreement with a short decimal no coincidence
        digits = np.arange(1, _MAX_DECIMAL_DIGITS + 1)
        candidates = np.append(candidates, [float(f"{magnitude:.{count}g}") for count in digits])
        prior = np.append(prior, 0.02 / 10.0**digits)
    log_odds = np.log(prior * _PRIOR_DECADES * math.log(10) * magnitude / (standard_error * math.sqrt(math.tau)))
    log_odds -= ((candidates - magnitude) / standard_error) ** 2 / 2
    best = int(log_odds.argmax())
    return math.copysign(candidates[best], value), float(log_odds[best])


def rank_roundings(
    constants: Floats, standard_errors: Floats, nats_per_node: float, find_round: RoundNumberFinder = find_round_number
) -> list[tuple[int, float, float]]:
    """List the roundings of single constants that are consistent with their standard errors.

    Parameters
    ----------
    constants, standard_errors : ndarray of shape (constant_count,)
    nats_per_node : float
        The value of each node that rounding to 0 or ±1 removes from the formula.
    find_round : callable
        Supplies the other round numbers. One is listed if its log odds exceed 1.5.

    Returns
    -------
    list of (index, value, bonus_nats)
        Zeros first, then by decreasing log odds.
    """
    ranked = []
    for index, (constant, error) in enumerate(zip(constants.tolist(), standard_errors.tolist(), strict=True)):
        error = max(error, 1e-14 * abs(constant), 1e-300)
        for magnitude, node_count in _SAVED_NODES.items():
            value = math.copysign(magnitude, constant) + 0.0
            log_odds = node_count * nats_per_node - min(abs(constant - value) / error, 1e6) ** 2 / 2
            # A constant that is far from 1 yet within its error of 1 merely has a very small or very large unit.
            if log_odds > 0 and (not magnitude or 0.5 < abs(constant) < 2):
                ranked.append((not magnitude, log_odds, index, value, 0.5))
        if error < _MAX_RELATIVE_ERROR * abs(constant):
            value, log_odds = find_round(constant, error)
            if log_odds > _MIN_LOG_ODDS:
                ranked.append((False, log_odds, index, value, log_odds + ((constant - value) / error) ** 2 / 2))
    return [(index, value, bonus_nats) for *_, index, value, bonus_nats in sorted(ranked, reverse=True)]


def propose_roundings(constants: Floats, information: Floats, nats_per_node: float) -> list[Rounding]:
    """Propose roundings of the constants of one formula, taking their correlations into account.

    Parameters
    ----------
    constants : ndarray of shape (constant_count,)
        The maximum-likelihood estimates.
    information : ndarray of shape (constant_count, constant_count)
        Their Fisher information matrix.
    nats_per_node : float
        As in `rank_roundings`.

    Returns
    -------
    list of Rounding
        First the result of rounding greedily until no further constant can be rounded. Then, in case a refit rejects
        that, the best roundings of a single constant.
    """
    if not (len(constants) and np.isfinite(information).all()):
        return []
    scales = np.sqrt(np.diagonal(information))
    scales = np.where(scales > 0, scales, 1e-100)
    scales = np.outer(scales, scales)
    covariance = np.linalg.inv(information / scales + 1e-13 * np.eye(len(constants))) / scales

    def rank_remaining(rounding: Rounding, covariance: Floats) -> list[tuple[int, float, float]]:
        ranked = rank_roundings(rounding.constants, np.sqrt(np.abs(np.diagonal(covariance))), nats_per_node)
        return [candidate for candidate in ranked if not rounding.is_rounded[candidate[0]]]

    unrounded = Rounding(constants, np.zeros(len(constants), bool), 0.0)
    singles = candidates = rank_remaining(unrounded, covariance)
    greedy, conditional_covariance = unrounded, covariance
    while candidates:
        greedy, conditional_covariance = _fix_constant(greedy, conditional_covariance, *candidates[0])
        candidates = rank_remaining(greedy, conditional_covariance)
    proposals = [greedy] if singles else []
    if np.count_nonzero(greedy.is_rounded) > 1 or len(singles) > 1:
        proposals += [_fix_constant(unrounded, covariance, *single)[0] for single in singles[:_SINGLE_ROUNDING_COUNT]]
    return proposals


def round_to_noise_level(formulas: Population, X: Floats, objective: Objective) -> Population:
    """Round constants to the significant digits that the residuals on `X` justify.

    Simple numbers are unchanged, and a formula that fits `objective` exactly keeps every digit.
    """
    if not formulas.store.has_constants[formulas.roots].any():
        return formulas
    rows = sample_row_indices(len(X), _SAMPLE_ROWS)
    tape = _build_tape(formulas, X[rows])
    row_scales = 1.0 if objective.precisions is None else np.sqrt(objective.precisions[rows])
    fraction = _NOISE_TOLERANCE * math.sqrt(min(1.0, _NOISE_TOLERANCE_ROWS / len(X)))
    with np.errstate(all="ignore"):
        errors = np.abs(tape.compute_values(tape.constants) - objective.target[rows])
        # A quantile and not the minimum, because one row may be exact by chance.
        tolerances = fraction * np.quantile(errors * row_scales, 0.1, axis=1, method="higher")
    return formulas.with_roots(_round_tape(tape, tolerances, keep_simple=True, row_scales=row_scales)[1])


def round_to_tolerance(
    formulas: Sequence[Expression], X: Floats, tolerances: Floats, keep_simple: bool = False
) -> tuple[Ints, list[Expression]]:
    """Round the constants of each formula to the fewest significant digits that keep its values within a tolerance.

    Parameters
    ----------
    formulas : sequence of Expression
    X : ndarray of shape (row_count, variable_count)
    tolerances : ndarray of shape (formula_count,)
        The maximum mean absolute change of each formula's values on `X`.
    keep_simple : bool
        Whether simple numbers such as 1/3 keep every digit.

    Returns
    -------
    digit_counts : ndarray of shape (formula_count,)
        Between 4 and 17.
    formulas : list of Expression
    """
    population = Population.from_expressions(formulas, formulas[0].names)
    digit_counts, roots = _round_tape(_build_tape(population, X), tolerances, keep_simple)
    return digit_counts, list(population.with_roots(roots))


def _fix_constant(
    rounding: Rounding, covariance: Floats, index: int, value: float, bonus_nats: float
) -> tuple[Rounding, Floats]:
    """Condition the normal distribution of the constants on ``constants[index] == value``."""
    slopes = covariance[index] / covariance[index, index]
    shifted = rounding.constants + np.nan_to_num(slopes) * (value - rounding.constants[index])
    constants = np.where(np.diagonal(covariance) != 0, shifted, rounding.constants)
    constants[index] = value
    covariance = covariance - np.outer(slopes, covariance[index])
    covariance[index, :] = covariance[:, index] = 0
    is_rounded = rounding.is_rounded | (np.arange(len(constants)) == index)
    return Rounding(constants, is_rounded, rounding.bonus_nats + bonus_nats), covariance


def _build_tape(formulas: Population, X: Floats) -> Tape:
    evaluator = build_evaluator(ExecutionContext(NumpyBackend()), np.asarray(X, np.float64), reused=False)
    return evaluator.build_tape(formulas.store, formulas.roots)


@np.errstate(all="ignore")
def _round_tape(
    tape: Tape, tolerances: Floats, keep_simple: bool, row_scales: Floats | float = 1.0
) -> tuple[Ints, Ints]:
    """Return the digit count and the rounded root of each tree of `tape`. `row_scales` multiply the changes."""
    exact_values, constants = tape.compute_values(tape.constants), tape.constants.copy()
    digit_counts, is_kept = np.full(len(exact_values), _MAX_DIGITS), is_simple_number(constants) & keep_simple
    for digit_count in range(_MIN_DIGITS, _MAX_DIGITS):
        is_pending = digit_counts == _MAX_DIGITS
        if not is_pending.any():
            break
        rounded = round_to_digits(tape.constants, digit_count)
        trial = np.where(is_pending[tape.tree_indices] & ~is_kept, rounded, constants)
        changes = np.abs(tape.compute_values(trial) - exact_values) * row_scales
        is_accepted = is_pending & (changes.mean(axis=1) <= tolerances)
        digit_counts[is_accepted], constants = digit_count, np.where(is_accepted[tape.tree_indices], trial, constants)
    return digit_counts, tape.build_roots(constants)
