"""Identification of differential equations from trajectories, as an estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self, cast

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.errors import ExtrapolationWarning, require
from vgp.estimators.base import SymbolicEstimator, warn_caller
from vgp.estimators.columns import get_column_names, make_column_names, to_columns, to_input_columns
from vgp.estimators.notebook import FrontList, render_models
from vgp.estimators.pandas_index import align_rows
from vgp.expressions import Expression
from vgp.expressions.validation import to_real_array, validate_names
from vgp.formatting import format_row_indices
from vgp.reports import Report, Rows
from vgp.reports.axes import Axes, draw_plot
from vgp.reports.dynamics_page import DynamicsReport, build_phase_plot, write_dynamics_report
from vgp.reports.noise import find_outlier_rows
from vgp.search import Constraints
from vgp.tasks.dataset import Dataset
from vgp.tasks.dynamics import DynamicsModel, simulate_trajectory
from vgp.tasks.dynamics.model import format_derivative_name
from vgp.tasks.dynamics.outliers import mask_outliers
from vgp.tasks.dynamics.priors import join_equations
from vgp.tasks.dynamics.second_order import add_velocities
from vgp.tasks.dynamics.simulation import simulate_interval
from vgp.tasks.forecasting.calendar import Timestamps
from vgp.tasks.runner import build_trajectories, run_dynamics
from vgp.tasks.settings import require_finite
from vgp.tasks.uncertainty import ConstantEstimate


@dataclass(eq=False, repr=False, kw_only=True)
class SymbolicDynamics(SymbolicEstimator[DynamicsModel]):
    """Find dx/dt = f(x, u), one equation for each state x, from sampled trajectories with optional controls u.

    The equations are fitted to the samples, and selected, by simulation. For equations that depend on time, pass
    the time as a control.

    Parameters
    ----------
    algorithm : str or Algorithm, default="terms"
        "terms", "gp" or "gpa_es", or an object with options such as ``vgp.GP(population=1000)``.
    operators : sequence of str or Operator, optional
        The operators that a formula may use, by name or symbol. By default the algorithm's own set.
    loss : str or Loss, optional
        "mse", "mae", "huber", "quantile(0.9)", "relative", "poisson", or a loss from `vgp.loss`. By default the
        algorithm's own.
    max_size : int, optional
        The maximum number of nodes in a formula, with every coefficient and sign counted.
    generations : int, optional
        The number of generations of each search; by default 8 to 50 for "terms" on noisy samples. With this budget
        alone, one seed always gives one result.
    time_limit : float, optional
        The time for one call of `fit`, in seconds. Given alone, it replaces the default number of generations.
    choice : int or {"balanced", "best", "knee"}, optional
        The formula to select from the front, by index or by rule. By default the algorithm's own rule.
    backend : {"numpy", "numba", "cupy", "auto"}, default="numpy"
        The back end that evaluates formulas and integrates candidate systems.
    dtype : {"float64", "float32"}, default="float64"
        The precision of the search. The front is always scored in float64.
    n_jobs : int, default=1
        The number of cores, or -1 for all. Under a budget of generations, it does not change the result.
    random_state : int, numpy.random.Generator or numpy.random.RandomState, optional
        The seed of the search, or a generator to draw it from.
    warm_start : bool, default=False
        Whether `fit` continues the previous search on the same data, up to a total of `generations`. If that total is
        already reached, it runs that many more.
    verbose : bool, default=False
        Whether to print notes on the data, and progress, to standard error.
    constraints : Constraints, optional
        Limits on the structure of each equation.
    guesses : sequence of dict or str, optional
        Systems to try, each in the syntax of `form`. The search may change them.
    form : dict of str to str, or str, optional
        The known equations of some or all states, as ``{"x": "a*x - b*x*y"}`` or ``"dx/dt = a*x - b*x*y"``. A name
        that is no variable is a constant to fit, the same in every equation. The other equations are searched.
    order : {1, 2}, default=1
        With 2, each column x of `X` is a position. The model gets a further state x_dot, its velocity, and finds the
        equation for that.

    Attributes
    ----------
    expression_ : list of Expression
        The derivative of each state.
    equations_ : dict of str to Expression
        The same formulas by name, such as "dx/dt".
    constants_ : dict of str to ConstantEstimate
        The value and the standard error of each constant.
    outliers_ : dict of str to ndarray of int
        The rows in which each state has an outlier, which the fit treats as missing.
    front_ : list of list of Expression
        The Pareto front of each state, smallest first.
    targets_ : tuple of str
        The name of the quantity that each formula computes.
    runs_ : dict of str to SearchRun
        The state of each search, by label.
    n_features_in_ : int
        The number of variables that a formula may use.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of those variables.

    Examples
    --------
    >>> import numpy as np
    >>> import vgp
    >>> t = np.linspace(0, 2, 100)
    >>> model = vgp.SymbolicDynamics(generations=3, random_state=0).fit(np.exp(-2 * t), t, names=["x"])
    >>> print(model.equations_["dx/dt"])
    -2*x
    """

    kind = "dynamics"

    constraints: Constraints | None = None
    guesses: Sequence[Mapping[str, str] | str] | None = None
    form: Mapping[str, str] | str | None = None
    order: int = 1

    def fit(self, X: Any, t: Any, u: Any = None, derivatives: Any = None, names: Sequence[str] | None = None) -> Self:
        """Search for the equations. Ctrl-C ends the search and keeps the best formulas so far.

        For several trajectories, pass a list with one entry for each as `X`, `t`, `u` and `derivatives`.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_states), or a list of them
            The sampled states. NaN marks a state that was not measured at that time.
        t : float or array-like of shape (n_samples,)
            The step between samples, or the time of each, evenly spaced or not. Dates are converted to seconds.
        u : array-like or data frame of shape (n_samples, n_controls), optional
            The controls at those times.
        derivatives : array-like of shape (n_samples, n_states), optional
            Measured derivatives. By default they are estimated from `X`.
        names : sequence of str, optional
            The names of the states and then the controls; by default the column names, or "x0", "x1", "u0" and so on.

        Returns
        -------
        self
            This estimator.

        Raises
        ------
        InputError
            If a parameter is invalid, a state is infinite, a control is not finite, two different samples have the
            same time, or there are fewer than 8 samples.
        """
        with self._open_session() as (session, settings):
            first_X, first_u = _split_by_trajectory(X, u)[0]
            states, controls = make_column_names(first_X, "x", "X"), make_column_names(first_u, "u", "u")
            dataset = _build_dataset(X, t, u, derivatives, states, controls)
            names, count = validate_names(dataset.feature_names if names is None else names), len(states + controls)
            require(len(names) == count, f"There are {len(names)} names for {count} states and controls.")
            target_names = tuple(map(format_derivative_name, names[: len(states)]))
            dataset = replace(dataset, feature_names=names, target_names=target_names)
            self._store_result(result := run_dynamics(session, settings, dataset, self.order))
            self._store_feature_names(result.feature_names)
        return self

    def predict(self, X: Any, u: Any = None) -> Floats:
        """Evaluate the right-hand sides of the equations.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_states)
            The states. The columns of a data frame are matched by name.
        u : array-like or data frame of shape (n_samples, n_controls), optional
            The controls. It is required if the model has controls.

        Returns
        -------
        ndarray of shape (n_samples, n_states)
            The derivatives.
        """
        table = _stack_states_and_controls(X, u, self.model_.states, self.model_.controls)
        require_finite(table, [f"Column {name!r}" for name in self._feature_names])
        return self._check_predictions(table, self.model_.compute_derivatives(table))

    def simulate(self, x0: Any, t: Any, u: Any = None, *, method: str = "LSODA", rtol: float = 1e-9) -> Floats:
        """Integrate the equations.

        Parameters
        ----------
        x0 : array-like of shape (n_states,) or mapping
            The states at ``t[0]``, in order or by name.
        t : array-like of shape (n_samples,)
            The times to return the states at, increasing or decreasing.
        u : callable or array-like of shape (n_samples, n_controls), optional
            The controls, as a function of time or with one row for each time. Between rows, a control is held constant
            if it was in the fit or is piecewise constant here, and is otherwise interpolated linearly.
        method : str, default="LSODA"
            An integration method of `scipy.integrate.solve_ivp`.
        rtol : float, default=1e-9
            The relative tolerance of the integration.

        Returns
        -------
        ndarray of shape (n_samples, n_states)
            The states at the times `t`.

        Raises
        ------
        Diverged
            If the solution grows without bound, becomes undefined or stalls. The exception holds the earlier samples.
        """
        x0, u = self._order_by_name(x0, u)
        states = simulate_trajectory(self.model_, x0, t, u, method, rtol)
        self._check_simulation_inputs(x0, t, u)
        return states

    def simulate_interval(
        self, x0: Any, t: Any, u: Any = None, *, level: float = 0.95, method: str = "LSODA", rtol: float = 1e-9
    ) -> tuple[Floats, Floats]:
        """Compute a pointwise confidence band for the result of `simulate`, from the uncertainty of the constants.

        It assumes that the equations have the correct form and that `x0` is exact, and excludes measurement noise.

        Parameters
        ----------
        x0 : array-like of shape (n_states,) or mapping
            The states at ``t[0]``, in order or by name.
        t : array-like of shape (n_samples,)
            The times to return the bounds at.
        u : callable or array-like of shape (n_samples, n_controls), optional
            The controls, as in `simulate`.
        level : float, default=0.95
            The coverage probability.
        method : str, default="LSODA"
            An integration method of `scipy.integrate.solve_ivp`.
        rtol : float, default=1e-9
            The relative tolerance of the integration.

        Returns
        -------
        lower, upper : ndarray of shape (n_samples, n_states)
            The bounds at the times `t`.

        Raises
        ------
        InputError
            If the model has no standard errors.
        """
        x0, u = self._order_by_name(x0, u)
        bounds = simulate_interval(self.model_, x0, t, u, level, method, rtol)
        self._check_simulation_inputs(x0, t, u)
        return bounds

    def choose(self, choice: int | str, state: int | str | None = None) -> Self:
        """Select another formula from the front, without searching again.

        Parameters
        ----------
        choice : int or {"balanced", "best", "knee"}
            An index into the front, or a rule: the shortest description length, the lowest loss, or the knee of the
            curve of loss against size.
        state : int or str, optional
            The index or name of the state whose equation to change; by default all states.

        Returns
        -------
        self
            This estimator.
        """
        self.model_ = self.model_.select_formula(choice, None if state is None else self._get_state_index(state))
        return self

    def plot_phase(
        self, X: Any, t: Any, u: Any = None, *, states: Sequence[int | str] = (0, 1), ax: Axes | None = None
    ) -> Axes:
        """Plot two states against each other, as sampled and as simulated.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_states), or a list of them
            The sampled states.
        t : float or array-like of shape (n_samples,)
            The step between samples, or the time of each, evenly spaced or not. Dates are converted to seconds.
        u : array-like or data frame of shape (n_samples, n_controls), optional
            The controls at those times.
        states : pair of int or str, default=(0, 1)
            The indices or names of the two states. A model with one state plots its derivative against it.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
            The axes with the plot.
        """
        report = self._build_report(X, t, u)
        indices = [self._get_state_index(state) for state in states] if len(self.model_.states) > 1 else [0, 0]
        require(len(indices) == 2, f"states must name two states, not {len(indices)}.")
        return draw_plot(build_phase_plot(report, *indices), ax)

    def write_report(self, path: str | PathLike[str], X: Any, t: Any, u: Any = None, derivatives: Any = None) -> None:
        """Write a self-contained HTML page with the equations, and with simulations beside the samples.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        X : array-like or data frame of shape (n_samples, n_states), or a list of them
            The sampled states.
        t : float or array-like of shape (n_samples,)
            The step between samples, or the time of each, evenly spaced or not. Dates are converted to seconds.
        u : array-like or data frame of shape (n_samples, n_controls), optional
            The controls at those times.
        derivatives : array-like of shape (n_samples, n_states), optional
            Measured derivatives.
        """
        write_dynamics_report(path, self._build_report(X, t, u, derivatives))

    @property
    def expression_(self) -> list[Expression]:
        """The selected formula for the derivative of each state."""
        return self.model_.formulas

    @property
    def equations_(self) -> dict[str, Expression]:
        """The formulas of `expression_` by name, such as "dx/dt"."""
        return dict(zip(map(format_derivative_name, self.model_.states), self.model_.formulas, strict=True))

    @property
    def front_(self) -> list[list[Expression]]:
        """The Pareto front of each state, smallest first. Each formula is more accurate than the one before."""
        return [FrontList(equation) for equation in self.model_.equations]

    @property
    def constants_(self) -> dict[str, ConstantEstimate]:
        """The `value` and standard `error` of each constant: those of `form` by name, then c1, c2 and so on."""
        uncertainty = self.model_.require_uncertainty()
        return dict(zip(uncertainty.names, uncertainty.constants, strict=True))

    @property
    def outliers_(self) -> dict[str, Ints]:
        """The rows of `X` in which each state has an outlier. Several trajectories count as concatenated."""
        pairs = zip(self.model_.states, self.model_.equations, strict=True)
        return {state: np.array(equation.outliers, np.intp) for state, equation in pairs}

    def _build_options[Options](self, options_class: type[Options], **extra: Any) -> Options:
        """`Settings` holds the equations of `form` and `guesses` as text."""
        settings: Any = super()._build_options(options_class, **extra)
        settings.form = join_equations(self.form, "form")
        settings.guesses = self.guesses and [join_equations(guess, "A guess") for guess in self.guesses]
        return cast("Options", settings)

    def _order_by_name(self, x0: Any, u: Any) -> tuple[Any, Any]:
        """Return the initial state and the controls in the order of the model, if they have names."""
        if self.model_.controls and hasattr(u, "columns"):
            u = to_columns(u, "u", self.model_.controls)
        if set(self.model_.states) <= set(getattr(x0, "keys", tuple)()):  # a dictionary, or a row of a data frame
            x0 = [x0[state] for state in self.model_.states]
        return x0, u

    def _check_simulation_inputs(self, x0: Any, t: Any, u: Any) -> None:
        """Warn if the initial state, or a sampled control, is far outside the range of the fit."""
        state_count, row_count = len(self.model_.states), len(t)
        table = np.full((row_count, len(self._feature_names)), np.nan)  # NaN is outside no range
        table[0, :state_count] = np.ravel(x0)
        if self.model_.controls and not callable(u):
            table[:, state_count:] = np.reshape(u, (row_count, -1))
        if sentences := self._get_training_ranges().describe_extrapolation(table, format_row_indices):
            warn_caller(" ".join(sentences), ExtrapolationWarning)

    def _get_state_index(self, state: int | str) -> int:
        states = self.model_.states
        message = f"A state must be one of {states} or its index, not {state!r}."
        require(state in (*states, *range(len(states))), message)
        return states.index(state) if isinstance(state, str) else state

    def _build_report(self, X: Any, t: Any, u: Any, derivatives: Any = None) -> DynamicsReport:
        states, order = self.model_.states, self._serialized_parameters.get("order", 1)
        dataset = _build_dataset(X, t, u, derivatives, states[: len(states) // order], self.model_.controls)
        dataset = mask_outliers(add_velocities(dataset) if order == 2 else dataset)[0]
        if derivatives is not None:
            reports = map(Report, self.model_.equations, (Rows(dataset.X, y) for y in dataset.y.T))
            outliers = np.concatenate(list(map(find_outlier_rows, reports)))
            dataset = dataset.select_rows(np.delete(np.arange(len(dataset.X)), outliers))
        trajectories = build_trajectories(dataset)
        return DynamicsReport(self.model_, trajectories, notes=dataset.notes, settings=self._displayed_settings)

    @property
    def _formulas(self) -> Sequence[Expression]:
        return self.model_.formulas

    def _render_formulas(self) -> str:
        return render_models(self.targets_, self.model_.equations)


def _split_by_trajectory(X: Any, *arguments: Any) -> list[tuple[Any, ...]]:
    """Return, for each trajectory in `X`, its samples and its entry of each of `arguments`."""
    is_list = isinstance(X, list | tuple) and len(X) > 0
    is_ragged = is_list and all(np.ndim(item) == 1 for item in X) and len({len(item) for item in X}) > 1
    if not (getattr(X, "ndim", 0) == 3 or is_ragged or (is_list and to_real_array(X[0], "X").ndim == 2)):
        return [(X, *arguments)]
    require(len(X), "X holds no trajectory.")
    entries = []
    for value in arguments:
        if value is None or np.isscalar(value) or (np.ndim(next(iter(value), 0)) == 0 and len(value) != len(X)):
            value = [value] * len(X)  # one step, or one array of times, applies to every trajectory
        require(len(value) == len(X), f"t, u and derivatives need an entry for each of the {len(X)} trajectories.")
        entries.append(value)
    return list(zip(X, *entries, strict=True))


def _build_dataset(X: Any, t: Any, u: Any, derivatives: Any, states: Sequence[str], controls: Sequence[str]) -> Dataset:
    """Concatenate the samples of one or several trajectories."""
    require(t is not None, "t must give the time of each sample, or the step between them.")
    tables, times, measured = [], [], []
    for samples, sample_times, inputs, sample_derivatives in _split_by_trajectory(X, t, u, derivatives):
        tables.append(table := _stack_states_and_controls(samples, inputs, states, controls))
        times.append(_convert_times(align_rows(sample_times, "t", samples, "X"), len(table)))
        if sample_derivatives is not None:
            aligned = align_rows(sample_derivatives, "derivatives", samples, "X")
            measured.append(_convert_derivatives(aligned, states, len(table)))
    require(len(measured) in (0, len(tables)), "derivatives must be given for every trajectory or for none.")
    return Dataset(
        np.concatenate(tables),
        np.concatenate(measured) if measured else None,
        (*states, *controls),
        tuple(map(format_derivative_name, states)),
        times=Timestamps("t", np.concatenate(times), False),
        trajectory_ids=np.repeat(np.arange(len(tables)), list(map(len, tables))),
    )


def _stack_states_and_controls(X: Any, u: Any, states: Sequence[str], controls: Sequence[str]) -> Floats:
    table = to_columns(X, "X", states)
    inputs = to_input_columns(align_rows(u, "u", X, "X"), "u", controls, len(table))
    return np.column_stack((table, inputs)) if controls else table


def _convert_derivatives(derivatives: Any, states: Sequence[str], sample_count: int) -> Floats:
    """The columns are matched by name if they have the names of `states`, and otherwise by position."""
    has_state_names = set(get_column_names(derivatives) or ()) == set(states)
    table = to_columns(derivatives, "derivatives", states if has_state_names else None)
    shape = sample_count, len(states)
    require(table.shape == shape, f"derivatives must have the shape of X, {shape}, not {table.shape}.")
    return table


def _convert_times(t: Any, sample_count: int) -> Floats:
    """Return the time of each sample, from those times or from the step. Dates and durations are in seconds."""
    t = np.asarray(t)
    if t.dtype.kind in "mM":
        t = (t - (t.min() if t.dtype.kind == "M" else 0)) / np.timedelta64(1, "s")
    times = np.asarray(to_real_array(t, "t"), np.float64)
    if not times.ndim:
        require(times > 0, f"A step t must be positive, not {times}.")
        return times * np.arange(sample_count)
    message = f"t must be one step, or a time for each of {sample_count:,} samples, not shape {times.shape}."
    require(times.shape in ((sample_count,), (sample_count, 1)), message)
    return times.ravel()
