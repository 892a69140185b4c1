"""Standard errors and prediction intervals by the delta method, conditional on the structure of the formula."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from vgp.arrays import Floats, Mask
from vgp.errors import require
from vgp.evaluation import build_evaluator, get_backend
from vgp.evaluation.context import ExecutionContext
from vgp.expressions import Expression, Store
from vgp.expressions.postfix import enumerate_constants, get_constants
from vgp.expressions.templates import MAX_CONSTANTS, FormulaTemplate
from vgp.expressions.validation import to_real_array
from vgp.operators import Loss
from vgp.optimization.rounding import is_simple_number
from vgp.random_streams import sample_row_indices
from vgp.search.sampling import MAX_REFIT_ROWS
from vgp.tasks.metrics import estimate_robust_std

_MAX_TAPE_CELLS = 2_000_000  # nodes times rows
_MAX_SAMPLE_CELLS = 1_000_000
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 2000, 100_000
_RANK_TOLERANCE = 1e-11  # relative to the largest singular value of the scaled Jacobian
_OUTLIER_THRESHOLD = 5  # in robust standard deviations


class ConstantEstimate(NamedTuple):
    """One constant of a fitted formula.

    Attributes
    ----------
    value : float
    error : float
        The standard error: 0 if the constant is not fitted, infinite if it is not identifiable.
    unit : str
        The physical unit, if units were given.
    """

    value: float
    error: float
    unit: str = ""


class Observations(NamedTuple):
    """The training rows of a fit, or a random sample of them.

    Attributes
    ----------
    X : ndarray of shape (row_count, variable_count)
    y : ndarray of shape (row_count,)
    weights : ndarray of shape (row_count,)
        Positive relative precisions.
    has_known_sigma : bool
        Whether `weights` are exactly 1/sigma², so that the noise scale is not estimated.
    fitted_row_count : int
        The number of rows that the constants were fitted to.
    """

    X: Floats
    y: Floats
    weights: Floats
    has_known_sigma: bool
    fitted_row_count: int

    @classmethod
    def from_arrays(
        cls, X: Floats, y: Floats, weights: Floats | None, has_known_sigma: bool, outliers: Sequence[int] = ()
    ) -> Self:
        """Copy the rows of positive weight other than `outliers`, sampled down to about a million cells."""
        if outliers:
            weights = np.ones(len(y)) if weights is None else np.array(weights, np.float64)
            weights[list(outliers)] = 0
        if weights is not None and not weights.all():
            X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
        weights = np.broadcast_to(1.0, len(y)) if weights is None else weights
        max_rows = min(_MAX_SAMPLE_ROWS, max(_MIN_SAMPLE_ROWS, _MAX_SAMPLE_CELLS // X.shape[1]))
        return cls(X, y, weights, has_known_sigma, min(len(y), MAX_REFIT_ROWS)).subsample(max_rows)

    def limit_fitted_rows(self, max_rows: float) -> Self:
        """Return the observations of a fit whose constants come from at most `max_rows` of the rows."""
        return self._replace(fitted_row_count=int(min(self.fitted_row_count, max_rows)))

    def subsample(self, max_rows: int) -> Self:
        """Return a reproducible float64 sample of at most `max_rows` rows."""
        rows = sample_row_indices(len(self.y), max_rows)
        X, y, weights = (np.asarray(array[rows], np.float64) for array in (self.X, self.y, self.weights))
        return self._replace(X=X, y=y, weights=weights)


@dataclass(frozen=True)
class Uncertainty:
    """The sampling covariance of a formula's constants, and the noise of its observations.

    Attributes
    ----------
    names : tuple of str
        The names of the constants: those of the form, or else c1, c2, ... in printed order.
    constants : tuple of ConstantEstimate
    covariance_factor : tuple of tuple of float
        A matrix F of shape (rank, literal_count), where F'F is the covariance of the formula's numeric literals.
    noise_std : float
        The standard deviation of a typical row, at a prediction of 1.
    noise_power : float
        The noise is proportional to the prediction raised to this power.
    bias : float
        The median residual, if the loss does not center the residuals, as for a quantile; otherwise 0.
    degrees_of_freedom : float
        The parameter of Student's t distribution; infinite if sigma is known.
    reduced_chi_squared : float or None
        Chi-squared per degree of freedom, if sigma is known.
    noise_crossover : float
        The magnitude of the prediction, added to it in quadrature, below which the noise no longer shrinks.
    """

    names: tuple[str, ...]
    constants: tuple[ConstantEstimate, ...]
    covariance_factor: tuple[tuple[float, ...], ...]
    noise_std: float
    noise_power: float
    bias: float
    degrees_of_freedom: float
    reduced_chi_squared: float | None = None
    noise_crossover: float = 0.0

    @property
    def constants_by_name(self) -> dict[str, ConstantEstimate]:
        """The estimate of each named constant."""
        return dict(zip(self.names, self.constants, strict=True))

    def compute_critical_value(self, level: float) -> float:
        """Return the half-width, in standard errors, of a two-sided interval with confidence `level`."""
        check_level(level)
        if self.degrees_of_freedom <= 0:
            return np.inf
        return float(scipy.special.stdtrit(self.degrees_of_freedom, (1 + level) / 2))

    @np.errstate(all="ignore")
    def compute_interval(
        self, formula: Expression, X: Floats, level: float, sigma: Any = None
    ) -> tuple[Floats, Floats]:
        """Compute prediction intervals for new observations.

        Parameters
        ----------
        formula : Expression
            The formula whose uncertainty this is.
        X : ndarray of shape (row_count, variable_count)
        level : float
            The coverage probability, between 0 and 1.
        sigma : float or array-like of shape (row_count,), optional
            The noise of the new observations; by default that of a typical training row. 0 gives a confidence band
            for the formula itself.

        Returns
        -------
        lower, upper : ndarray of shape (row_count,)
        """
        prediction_stds, batch_size = np.zeros(len(X)), max(1, _MAX_TAPE_CELLS // formula.size)
        for start in range(0, len(X) if self.covariance_factor else 0, batch_size):
            batch = slice(start, start + batch_size)
            components = np.array(self.covariance_factor) @ _compute_jacobian(formula, X[batch])
            prediction_stds[batch] = np.hypot.reduce(components, initial=0.0)
        return self.build_interval(formula(X), prediction_stds, level, sigma)

    def build_interval(
        self, predictions: Floats, prediction_stds: Floats, level: float, sigma: Any
    ) -> tuple[Floats, Floats]:
        """Add the noise to the standard errors of `predictions`, and return the bounds as `compute_interval` does."""
        critical_value = self.compute_critical_value(level)
        if sigma is None:
            noise_stds = self.noise_std * np.hypot(self.noise_crossover, predictions) ** self.noise_power
        else:
            noise_stds = validate_sigma(sigma, len(predictions), allow_zero=True)
        centers = predictions + self.bias * (noise_stds > 0)
        half_widths = critical_value * np.hypot(prediction_stds, noise_stds) if self.degrees_of_freedom > 0 else np.inf
        return centers - half_widths, centers + half_widths


def validate_sigma(sigma: Any, row_count: int, allow_zero: bool = False) -> Floats:
    """Broadcast `sigma` to `row_count` values. Raise `InputError` unless all are finite and positive, or allowed 0."""
    values = np.asarray(to_real_array(sigma, "sigma"), np.float64)
    shape = (row_count,)
    require(values.shape in ((), shape), f"sigma must be one number or have shape {shape}, not {values.shape}.")
    is_valid = np.isfinite(values) & ((values >= 0) if allow_zero else (values > 0))
    bound = "non-negative" if allow_zero else "above zero"
    require(is_valid.all(), f"sigma must be finite and {bound}, not {values[~is_valid][:1].tolist()}.")
    return np.broadcast_to(values, shape)


def convert_sigma_to_weights(sigma: Any, row_count: int, loss: Loss) -> Floats:
    """Return the weights 1/sigma². Raise `InputError` if `sigma` is invalid or `loss` has its own variance function."""
    require(not loss.noise_power, f"loss={loss} derives each row's variance from its value, so it cannot take sigma.")
    values = validate_sigma(sigma, row_count)
    require(values.min() > 1e-150 and values.max() < 1e150, "sigma must lie between 1e-150 and 1e150.")
    return values**-2


@np.errstate(all="ignore")
def estimate_uncertainty(
    formula: Expression,
    loss: Loss,
    observations: Observations,
    form: FormulaTemplate | None,
    units: list[str] | None,
    crossover: float = np.inf,
) -> Uncertainty | None:
    """Linearize `formula` in its constants, and estimate their covariance.

    Parameters
    ----------
    formula : Expression
        A formula whose constants minimize `loss`.
    loss : Loss
        If it has a `noise_power`, the covariance is that of weighted least squares. Otherwise it is Huber's sandwich
        estimator.
    observations : Observations
    form : FormulaTemplate or None
        The form that names the constants. Without one, each numeric literal is a separate constant.
    units : list of str or None
        The unit of each numeric literal.
    crossover : float, default=inf
        The `NoiseModel.crossover` of a fit by squared error. If it is finite, the noise is proportional.

    Returns
    -------
    Uncertainty or None
        None if `form` is None and `formula` has more than `MAX_CONSTANTS` literals.
    """
    values = get_constants(formula.nodes)
    if form is None and len(values) > MAX_CONSTANTS:
        return None
    sample = observations.subsample(max(_MIN_SAMPLE_ROWS, _MAX_TAPE_CELLS // formula.size))
    predictions, literal_jacobian = formula(sample.X), _compute_jacobian(formula, sample.X)
    noise_power, crossover = (1.0, crossover) if crossover < np.inf else (loss.noise_power or 0.0, 0.0)
    row_scales = np.sqrt(sample.weights) / np.hypot(crossover, predictions) ** noise_power  # equalize the variances
    row_scales = np.where(np.isfinite(row_scales), row_scales, 0.0)
    # Shape (literal_count, constant_count): the derivative of each literal with respect to each constant.
    ties = (
        form.tie_matrix if form else np.diag(_find_free_literals(values, literal_jacobian * row_scales)).astype(float)
    )
    jacobian = ties.T @ literal_jacobian
    factor, is_identifiable = _factor_covariance(jacobian * row_scales)

    residual_dof, residuals = len(sample.y) - len(factor), (sample.y - predictions) * row_scales
    bias, residual_std = 0.0, float(np.hypot.reduce(residuals) / np.sqrt(residual_dof))
    uses_known_sigma = sample.has_known_sigma and loss.noise_power is not None
    if loss.noise_power is None:
        bias, residual_std = _estimate_inlier_location_and_scale(residuals, residual_dof)
        factor = _factor_sandwich_covariance(factor, jacobian, loss, predictions, sample, residual_std / row_scales)
    elif not uses_known_sigma:
        factor = factor * residual_std
    factor = np.nan_to_num(factor * np.sqrt(len(sample.y) / sample.fitted_row_count))
    is_identifiable &= uses_known_sigma or residual_dof > 0
    standard_errors = np.where(is_identifiable, np.hypot.reduce(factor, initial=0.0), np.inf)

    if form:
        names, values = form.constant_names, form.extract_values(formula.nodes)
        units = units and [join_units([units[index] for index in np.flatnonzero(column)]) for column in ties.T]
    else:
        names = tuple(f"c{index + 1}" for index in range(len(values)))
        standard_errors = np.where(ties.any(axis=0), standard_errors, 0.0)
    rms_sigma = float(np.sqrt(np.mean(1 / sample.weights)))
    return Uncertainty(
        names=names,
        constants=tuple(map(ConstantEstimate, values.tolist(), standard_errors.tolist(), units or [""] * len(names))),
        covariance_factor=tuple(map(tuple, (factor @ ties.T).tolist())),
        noise_std=rms_sigma * (1.0 if uses_known_sigma else residual_std if residual_dof > 0 else np.inf),
        noise_power=noise_power,
        bias=rms_sigma * bias,
        degrees_of_freedom=np.inf if uses_known_sigma else float(sample.fitted_row_count - len(factor)),
        reduced_chi_squared=residual_std**2 if sample.has_known_sigma and residual_dof > 0 else None,
        noise_crossover=crossover,
    )


def _compute_jacobian(formula: Expression, X: Floats) -> Floats:
    """Differentiate by each literal, giving shape (literal_count, row_count). Undefined entries, as for 0**b, are 0."""
    store = Store(len(formula.names))
    evaluator = build_evaluator(ExecutionContext(get_backend("numpy")), X, reused=False)
    tape = evaluator.build_tape(store, np.array([store.insert_tree(enumerate_constants(formula.nodes))]))
    literal_indices = tape.constants.astype(np.intp)
    tape.compute_values(get_constants(formula.nodes)[literal_indices])
    jacobian: Floats = np.nan_to_num(tape.compute_jacobian(np.argsort(literal_indices)), posinf=0.0, neginf=0.0)
    return jacobian


def _find_free_literals(values: Floats, jacobian: Floats) -> Mask:
    """Mark every literal except simple numbers that add nothing to the rank of `jacobian`, as 1 in a/(1 + b*x)."""
    is_free = np.ones(len(values), bool)
    rank = len(_factor_covariance(jacobian)[0])
    for index in np.flatnonzero(is_simple_number(values))[::-1]:
        if is_free.sum() > rank:
            is_free[index] = False
            is_free[index] = len(_factor_covariance(jacobian[is_free])[0]) < rank
    return is_free


def _factor_covariance(jacobian: Floats) -> tuple[Floats, Mask]:
    """Return F such that F'F is a generalized inverse of JJ', and the mask of the identifiable constants."""
    if not len(jacobian):
        return np.empty((0, 0)), np.empty(0, bool)
    scales = np.abs(jacobian).max(axis=1, keepdims=True)
    scales = np.where(scales > 0, scales, 1.0) * np.sqrt(jacobian.shape[1])
    _, singular_values, right_vectors = np.linalg.svd(np.linalg.qr((jacobian / scales).T, mode="r"))
    rank = np.count_nonzero(singular_values > _RANK_TOLERANCE * singular_values[0])
    is_identifiable = (np.abs(right_vectors[rank:]) < 1e-4).all(axis=0)  # orthogonal to the null space
    return right_vectors[:rank] / singular_values[:rank, None] / scales.T, is_identifiable


def _estimate_inlier_location_and_scale(residuals: Floats, residual_dof: int) -> tuple[float, float]:
    """Return the median of `residuals`, and the standard deviation around it without the outliers."""
    median = float(np.median(residuals))
    centered = residuals - median
    inliers = centered[np.abs(centered) <= _OUTLIER_THRESHOLD * estimate_robust_std(centered)]
    return median, float(np.hypot.reduce(inliers) / np.sqrt(len(inliers) * residual_dof / len(residuals)))


def _factor_sandwich_covariance(
    factor: Floats, jacobian: Floats, loss: Loss, predictions: Floats, sample: Observations, noise_stds: Floats
) -> Floats:
    """Convert the least-squares covariance `factor` to a factor of Huber's sandwich estimator for `loss`.

    The second derivative of `loss` is a central difference over `bandwidth`, since the loss need not be smooth.
    """
    y, bandwidth = sample.y, noise_stds * 1.5 * len(noise_stds) ** -0.25
    slope_changes = loss.derivative(np, predictions, y - bandwidth) - loss.derivative(np, predictions, y + bandwidth)
    whitened = factor @ jacobian  # keeps the Hessian well conditioned
    hessian = (whitened * np.nan_to_num(slope_changes / (2 * bandwidth) * sample.weights, posinf=0.0)) @ whitened.T
    row_gradients = np.nan_to_num(whitened * loss.derivative(np, predictions, y) * sample.weights)
    sandwich_factor: Floats = np.linalg.qr(row_gradients.T, mode="r") @ np.linalg.pinv(hessian) @ factor
    return sandwich_factor * float(np.sqrt(np.divide(len(y), len(y) - len(factor))))


def join_units(units: list[str]) -> str:
    """Describe the unit of a constant that occurs once for each of `units`."""
    return " or ".join(unit or "1" for unit in dict.fromkeys(units)) if len(set(units)) > 1 else units[0]


def check_level(level: float) -> None:
    """Raise an InputError unless `level` is a valid probability for an interval."""
    require(isinstance(level, Real) and 0 < level < 1, f"level must lie between 0 and 1, not {level!r}.")
