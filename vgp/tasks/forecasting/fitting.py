"""Fitting a forecast: search on the training segment, select on the validation segment, and refit on both."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.errors import require, require_range
from vgp.evaluation.context import limit_blas_threads
from vgp.expressions import Expression, Population, Variable
from vgp.expressions.postfix import find_used_columns
from vgp.operators import Operator, builtin, get_operator
from vgp.operators.losses import mse
from vgp.optimization.levenberg_marquardt import fit_trees
from vgp.optimization.rounding import is_simple_number, mark_trainable, round_to_noise_level
from vgp.search import Problem
from vgp.search.deadline import SearchCancelled
from vgp.search.row_weighting import RowWeighting
from vgp.search.sampling import subsample_problem
from vgp.tasks.forecasting.autoregression import fit_autoregression, select_autoregression_order
from vgp.tasks.forecasting.intervals import select_calibration_steps
from vgp.tasks.forecasting.lags import LagSet
from vgp.tasks.forecasting.model import ForecastModel, check_horizon
from vgp.tasks.forecasting.outliers import (
    record_outliers,
    replace_outliers,
    revise_outliers,
    select_measured_rows,
)
from vgp.tasks.forecasting.seasonality import detect_season
from vgp.tasks.forecasting.stability import StabilityBounds
from vgp.tasks.forecasting.validation import Candidate, RollingOriginValidator
from vgp.tasks.regression import RegressionModel, select_formula_clamped
from vgp.tasks.session import FitSession
from vgp.tasks.settings import Settings
from vgp.tasks.target_scaling import scale_settings, unscale_model

MAX_VARIABLES, MAX_CELLS = 1000, 500_000_000
_MIN_ROWS = 4  # steps after the largest lag
_DEFAULT_HORIZON = 12
_SEARCH_TIME_FRACTION = 0.85  # of the time limit
_MAX_REFIT_ROWS = 5000  # with more rows, the validation segment barely changes the constants
_LOSS_ITERATIONS = 50  # from the least-squares autoregression to the optimum of another loss
_INITIAL_COEFFICIENT = 1.23e-9  # not a simple number, so that it is trainable


@dataclass(frozen=True)
class ForecastOptions:
    """The options of forecasting.

    Attributes
    ----------
    lags : int, sequence of int or None
        The lags of the target. An integer n means 1 to n. None selects n by AIC.
    season : int or None
        The seasonal period, which adds the lags `season`, `season + 1` and `2 * season`. If both this and `lags` are
        None, it is detected.
    input_lags : int or sequence of int
        The lags of each exogenous input. An integer n means 0 to n.
    horizon : int or None
        The number of steps ahead for which the formula is selected. None means a given `season`, or else 12.
    validation_size : float
        The fraction of the series, at its end, on which the formula is selected.
    rows_are_steps : bool
        Whether each row is one step regardless of its timestamp, as for trading days. Otherwise a gap is an error.
    """

    lags: Any = None
    season: int | None = None
    input_lags: Any = 0
    horizon: int | None = None
    validation_size: float = 0.2
    rows_are_steps: bool = False

    def __post_init__(self) -> None:
        require_range(self, 0.01, 0.9, "validation_size")
        require_range(self, 2, 10**9, "season", allow_none=True)
        if self.horizon is not None:
            check_horizon(self.horizon)


def fit_forecast(
    session: FitSession,
    settings: Settings,
    series: Floats,
    columns: Sequence[str],
    options: ForecastOptions,
    scale: float = 1.0,
) -> ForecastModel:
    """Search for one-step formulas, and select among them and a linear autoregression by multi-step validation.

    Parameters
    ----------
    session : FitSession
        Runs each labeled search.
    settings : Settings
    series : ndarray of shape (step_count, column_count)
        The target, then the exogenous inputs. All values are finite.
    columns : sequence of str
        The names of the columns of `series`.
    options : ForecastOptions
    scale : float, default=1.0
        The result of `find_target_scale`, by which the search divides the target and its lags.

    Returns
    -------
    ForecastModel
        A model without a calendar.

    Raises
    ------
    InputError
        If `series` is too short for the lags, or gives too many lagged values.
    """
    require(len(series) > _MIN_ROWS, f"The series has {len(series)} values, and needs more than {_MIN_ROWS}.")
    if scale != 1:
        scaled_series = np.column_stack((series[:, 0] / scale, series[:, 1:]))
        model = fit_forecast(session, scale_settings(settings, scale), scaled_series, columns, options)
        X, lag_count = model.lags.build_training_data(series)[0], len(model.lags.target_lags)
        regression = unscale_model(model.regression, settings, scale, X, lag_count)
        bounds = model.stability_bounds
        bounds = StabilityBounds(bounds.low * scale, bounds.high * scale, bounds.length, bounds.growth)
        steps = np.asarray(model.calibration_series) * [scale, *[1] * (len(columns) - 1)]
        model = replace(model, regression=regression, stability_bounds=bounds, calibration_series=steps)
        return model.replace_history(series, None)
    if settings.operators is None and settings.uses_terms:
        # A clipped ratio of lags fits single steps well, but biases a recursive forecast.
        operators = [operator.name for operator in settings.resolved_operators if operator.name not in ("min", "max")]
        settings = replace(settings, operators=operators)
    measured_series, infers_outliers = series, settings.loss is None and settings.uses_terms
    if infers_outliers:
        series = replace_outliers(series, lambda series: _select_lags(options, series, columns)[0])
    lags, season = _select_lags(options, series, columns)
    X, y = lags.build_training_data(series)
    validation_length = max(1, min(round(options.validation_size * len(y)), len(y) - 2))
    train, horizon = slice(-validation_length), options.horizon or options.season or _DEFAULT_HORIZON
    time_limit = settings.time_limit and _SEARCH_TIME_FRACTION * settings.time_limit
    search_settings = replace(settings, time_limit=time_limit, choice=None)
    rows = select_measured_rows(lags, measured_series[train], series[train])
    searched = session.run_search(lags.columns[0], search_settings, X[rows], y[rows], None, lags.names, "all")
    if infers_outliers:
        series = revise_outliers(measured_series, series, lags, searched.expression)
        X, y = lags.build_training_data(series)
    validation_horizon = min(horizon, (validation_length + 1) // 2)
    with limit_blas_threads(), np.errstate(all="ignore"):
        problem = _build_refit_problem(searched, settings, X, y)
        start = len(series) - validation_length
        validator = RollingOriginValidator(lags, series, start, validation_horizon, problem.objective)
        regression = validator.build_front(_build_candidates(searched, settings, problem, len(y) - validation_length))
    regression, history = select_formula_clamped(regression, settings.choice), series[-lags.max_lag :].copy()
    steps = select_calibration_steps(series, lags)
    model = ForecastModel(lags, regression, horizon, season, history, validator.stability_bounds, None, steps)
    return record_outliers(model, measured_series, series) if infers_outliers else model


def _select_lags(options: ForecastOptions, series: Floats, columns: Sequence[str]) -> tuple[LagSet, int | None]:
    """Return the lags and the season of `options`, estimated where they are None, and check the length of `series`."""
    step_count = len(series)
    season = detect_season(series[:, 0]) if options.season is None and options.lags is None else options.season
    train_target = series[: max(2, round(step_count * (1 - options.validation_size))), 0]
    requested_lags = select_autoregression_order(train_target) if options.lags is None else options.lags
    target_lags = _parse_lags(requested_lags, 1, "lags")
    if season:
        target_lags |= {season} | {lag for lag in (season + 1, 2 * season) if lag <= step_count / 3}
    input_lags = _parse_lags(options.input_lags, 0, "input_lags")
    lags = LagSet(tuple(columns), tuple(sorted(target_lags)), tuple(sorted(input_lags)))
    min_steps, variable_count = lags.max_lag + _MIN_ROWS, len(lags.names)
    message = f"The series has {step_count:,} values; a lag of {lags.max_lag:,} needs {min_steps:,}."
    require(step_count >= min_steps, message)
    require(
        variable_count <= MAX_VARIABLES and variable_count * step_count <= MAX_CELLS,
        f"{variable_count:,} lags of {step_count:,} steps are too many; the limits are {MAX_VARIABLES:,} lags and "
        f"{MAX_CELLS:,} lags times steps.",
    )
    return lags, season


def _parse_lags(lags: Any, min_lag: int, option_name: str) -> set[int]:
    """Convert a largest lag, or a sequence of lags, to a set."""
    if isinstance(lags, Integral):
        is_valid = min_lag <= int(lags) <= MAX_VARIABLES
        require(is_valid, f"{option_name} must be from {min_lag} to {MAX_VARIABLES:,}, not {lags}.")
        return set(range(min_lag, int(lags) + 1))
    is_sequence = np.ndim(lags) == 1 and len(lags) > 0
    require(
        is_sequence and all(isinstance(lag, Integral) and min_lag <= int(lag) < 10**9 for lag in lags),
        f"{option_name} must be an integer or a list of integers of at least {min_lag}, not {lags!r}.",
    )
    return set(map(int, lags))


def _build_refit_problem(searched: RegressionModel, settings: Settings, X: Floats, y: Floats) -> Problem:
    """Return the problem of all steps, with the loss of the search and the weights of any proportional noise."""
    problem = replace(settings, time_limit=None, loss=searched.loss).problem(X, y, None, searched.expression.names)
    crossover = searched.noise_model.crossover if searched.noise_model else np.inf
    weighting = RowWeighting(np.arange(0), crossover, searched.expression)
    return weighting.build_problem(problem) if crossover < np.inf else problem


def _build_candidates(
    searched: RegressionModel, settings: Settings, problem: Problem, train_length: int
) -> list[Candidate]:
    """Return the best constant, the searched front and, if `max_size` and `operators` allow it, the autoregression."""
    X, objective, names = problem.X, problem.objective, problem.names
    train_objective = objective.select_rows(np.arange(train_length))
    train_problem = replace(problem, X=X[:train_length], objective=train_objective, cache={})
    train_constant, constant = (
        Expression((each.find_best_constant(),), names) for each in (train_objective, objective)
    )
    refitted = _refit_formulas(searched.front, problem) if len(X) <= _MAX_REFIT_ROWS else searched.front
    candidates = [Candidate(train_constant, constant), *map(Candidate, searched.front, refitted)]
    # The search cannot use an input that starts to vary late, such as the indicator of a recent event.
    late_columns = np.flatnonzero((np.ptp(X[: len(X) // 2], axis=0) == 0) & (np.ptp(X, axis=0) > 0))
    extended = [_add_linear_terms(formula, late_columns) for formula in searched.front]
    pairs = [pair for pair in zip(searched.front, extended, strict=True) if pair[0] != pair[1]]
    optional = list(map(Candidate, [old for old, _ in pairs], _refit_formulas([new for _, new in pairs], problem)))
    optional.append(Candidate(_fit_linear_formula(train_problem), _fit_linear_formula(problem), is_autoregression=True))
    return candidates + [candidate for candidate in optional if _is_allowed(candidate.final_formula, settings)]


def _add_linear_terms(formula: Expression, columns: Ints) -> Expression:
    """Append a term with a negligible initial coefficient for each of `columns` that `formula` does not use."""
    unused = np.setdiff1d(columns, find_used_columns(formula.nodes)).tolist()
    terms = ((_INITIAL_COEFFICIENT, Variable(column), builtin.mul, builtin.add) for column in unused)
    return replace(formula, nodes=tuple(chain(formula.nodes, *terms)))


def _refit_formulas(formulas: Sequence[Expression], problem: Problem, iterations: int = 10) -> Sequence[Expression]:
    """Fit the constants of `formulas` to `problem`, and round them. After a stop signal, return `formulas`."""
    population, objective = Population.from_expressions(formulas, problem.names), problem.objective
    with suppress(SearchCancelled):
        store, roots = population.store, mark_trainable(population.store, population.roots, is_simple_number)
        roots, _ = fit_trees(
            problem.evaluator, objective, store, roots, iterations, trainable_only=True, tolerance=1e-6
        )
        return tuple(round_to_noise_level(population.with_roots(roots), problem.X, objective))
    return formulas


def _fit_linear_formula(problem: Problem) -> Expression:
    """Return the linear autoregression that minimizes the objective of `problem`."""
    X, objective = problem.X, problem.objective
    formula = fit_autoregression(X, objective.target, problem.names, objective.precisions)
    if objective.loss.function is not mse.function:
        return _refit_formulas([formula], subsample_problem(problem, _MAX_REFIT_ROWS), _LOSS_ITERATIONS)[0]
    (rounded,) = round_to_noise_level(Population.from_expressions([formula], problem.names), X, objective)
    return rounded


def _is_allowed(formula: Expression, settings: Settings) -> bool:
    """Return whether `formula` satisfies an explicit `operators` and `max_size`."""
    used_operators = {node for node in formula.nodes if isinstance(node, Operator)}
    has_operators = settings.operators is None or used_operators <= set(map(get_operator, settings.operators))
    return has_operators and formula.size <= (settings.max_size or np.inf)
