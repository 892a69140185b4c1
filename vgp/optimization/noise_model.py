"""The error model of a formula's residuals: constant or proportional noise, with or without gross outliers."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats, Mask
from vgp.random_streams import sample_row_indices

MAD_TO_STD = 1.4826  # ratio of the standard deviation to the median absolute deviation of a normal distribution

PENALTY_NATS = 5.0  # for each departure from least squares
_MIN_GAIN_NATS_PER_ROW = 0.15  # a departure that is significant only because the table is long is not made
_MIN_PRECISE_GAIN_NATS_PER_ROW, _MAX_PRECISE_RELATIVE_STD = 0.03, 0.1  # weights cannot bias so accurate a formula much
_MIN_DEGREES_OF_FREEDOM = 6
MAX_OUTLIER_FRACTION = 0.2
MIN_OUTLIER_STDS = 4.5
_MAX_TAIL_FRACTION = 0.04  # of inliers beyond that; Student's t has 0.008
_MIN_GAP_RATIO = 4.0
_MAX_RELATIVE_STD = 0.5  # beyond it, the predictions are too inaccurate to serve as weights
ACCURATE_TYPICAL_ERROR = 0.15  # the median relative error of a formula that fits the typical row
OUTLIER_MAGNITUDE_NATS = 3.2  # the sign of a gross error, and its magnitude, log-uniform over five decades
_STUDENT_DEGREES_OF_FREEDOM, _STUDENT_MEDIAN, _STUDENT_LOG_NORMALIZER = 4, 0.7407, math.log(8 / 3)
_NORMAL_LOG_NORMALIZER = math.log(math.tau) / 2
_ROUNDING_ERROR, _CONVERGENCE_ERROR = 1e-13, 1e-8  # relative to the target, and to its spread
_EXACT_TOLERANCE = 1e-5  # relative to the target's deviation from its median; covers a file with six digits
_MAX_SAMPLE_ROWS = 2000
_CROSSOVER_COUNT = 12


@dataclass(frozen=True)
class NoiseModel:
    """Normal errors of variance ``constant_std**2 + (relative_std * prediction)**2``, and gross outliers.

    Parameters
    ----------
    constant_std : float
        The standard deviation at a prediction of 0, in the unit of the target.
    relative_std : float
        The standard deviation as a fraction of the prediction; 0 for constant noise.
    outlier_fraction : float
        The fraction of the rows that are outliers. They have no influence on the fit.
    """

    constant_std: float
    relative_std: float = 0.0
    outlier_fraction: float = 0.0

    @property
    def is_least_squares(self) -> bool:
        """Whether the noise is constant and has no outliers, so that ordinary least squares is maximum likelihood."""
        return not (self.relative_std or self.outlier_fraction)

    @property
    def crossover(self) -> float:
        """The prediction at which both parts of the variance are equal; infinity for constant noise."""
        return self.constant_std / self.relative_std if self.relative_std else math.inf

    def compute_stds(self, predictions: Floats) -> Floats:
        """Compute the standard deviation of the noise.

        Parameters
        ----------
        predictions : ndarray of shape (row_count,)
            The values of the formula.

        Returns
        -------
        ndarray of shape (row_count,)
            The standard deviation at each prediction.
        """
        if not self.relative_std:
            return np.full(np.shape(predictions), self.constant_std)
        return np.hypot(self.constant_std, self.relative_std * predictions)

    def __str__(self) -> str:
        text = f"constant, with a standard deviation of {self.constant_std:.3g}"
        if self.relative_std:
            text = f"proportional, with a standard deviation of {100 * self.relative_std:.3g}% of the prediction"
            text += f" and at least {self.constant_std:.3g}" if self.constant_std else ""
        return text + (
            f"; {100 * self.outlier_fraction:.2g}% of the rows are outliers" if self.outlier_fraction else ""
        )


class NoiseFit(NamedTuple):
    """The result of `fit_noise_model`."""

    model: NoiseModel
    is_outlier: Mask
    nats: float  # the negative log-likelihood plus the model's penalty; comparable between formulas for the same rows


@np.errstate(all="ignore")
def fit_noise_model(
    target: Floats,
    predictions: Floats,
    weights: Floats | None = None,
    parameter_count: int = 0,
    allows_proportional: bool = True,
) -> NoiseFit:
    """Select the error model with the shortest description of the residuals.

    Parameters
    ----------
    target, predictions : ndarray of shape (row_count,)
        A row whose prediction is not finite can only be an outlier.
    weights : ndarray of shape (row_count,), optional
        Positive relative precisions. The standard deviations of the result are those at their geometric mean.
    parameter_count : int, default=0
        The number of constants that were fitted to these rows.
    allows_proportional : bool, default=True
        If False, the variance is known up to a factor, and only outliers are inferred.

    Returns
    -------
    NoiseFit
        Constant noise without outliers, unless there is clear evidence of another model.
    """
    residuals = _Residuals(target, predictions, weights, parameter_count)
    no_outliers = np.zeros(len(target), bool)
    fits = [residuals.fit_inliers(math.inf, no_outliers)]
    if len(target) - parameter_count < _MIN_DEGREES_OF_FREEDOM:
        return fits[0]
    if residuals.is_target_mostly_constant:
        # The rows with another target are the signal, so only they can set the scale of an outlier.
        is_outlier, rows = no_outliers.copy(), target != residuals.median
        if rows.any():
            arrays = target[rows], predictions[rows], None if weights is None else weights[rows]
            is_outlier[rows] = fit_noise_model(*arrays, parameter_count, allows_proportional).is_outlier
        return _select_fit([*fits, residuals.fit_inliers(math.inf, is_outlier)])
    # Outliers are judged under the variance that fits best even if it is not selected: in skewed data, the rows with
    # large predictions are not outliers of a constant variance.
    crossover = residuals.select_crossover() if allows_proportional else math.inf
    is_outlier = residuals.find_outliers(crossover)
    if weights is not None and is_outlier.any():  # the weights may be frequencies, which imply no smaller noise
        is_outlier &= _Residuals(target, predictions, None, parameter_count).find_outliers(crossover)
    max_outlier_count = min(
        max(1, MAX_OUTLIER_FRACTION * len(target)), len(target) - parameter_count - _MIN_DEGREES_OF_FREEDOM
    )
    if 0 < np.count_nonzero(is_outlier) <= max_outlier_count:
        fits.append(residuals.fit_inliers(math.inf, is_outlier))
    if crossover < math.inf:
        proportional_fits = [residuals.fit_inliers(crossover, fit.is_outlier) for fit in fits]
        is_too_wide = proportional_fits[-1].model.relative_std > _MAX_RELATIVE_STD
        if is_too_wide and compute_typical_error(target, predictions) < ACCURATE_TYPICAL_ERROR:
            # A formula with slightly misplaced poles misses the rows near them, with no gap between their errors.
            is_missed = ~(np.abs(target - predictions) <= _MAX_RELATIVE_STD * np.hypot(crossover, predictions))
            if np.count_nonzero(is_missed) <= max_outlier_count:
                proportional_fits.append(residuals.fit_inliers(crossover, is_missed))
        fits += [fit for fit in proportional_fits if fit.model.relative_std <= _MAX_RELATIVE_STD]
    best = _select_fit(fits)
    # The rounding errors of exact data are proportional, but they are not noise.
    is_exact = best.model.relative_std and find_exact_rows(target, predictions)[~best.is_outlier].all()
    if is_exact and not exceeds_precision(target[~best.is_outlier]):
        return residuals.fit_inliers(math.inf, best.is_outlier)._replace(nats=best.nats)
    return best


@np.errstate(all="ignore")
def compute_typical_error(target: Floats, predictions: Floats) -> float:
    """Return the median relative error of `predictions` on a sample of the rows. An undefined error is infinite."""
    rows = sample_row_indices(len(target), _MAX_SAMPLE_ROWS)
    return float(np.median(np.nan_to_num(np.abs(predictions[rows] / target[rows] - 1), nan=np.inf, posinf=np.inf)))


def exceeds_precision(target: Floats) -> bool:
    """Return whether the rounding error of the largest target hides an error on the typical row from least squares."""
    deviations = np.abs(target - np.median(target))
    return bool(0 < _EXACT_TOLERANCE * np.median(deviations) < _ROUNDING_ERROR * deviations.max())


def find_exact_rows(target: Floats, predictions: Floats) -> Mask:
    """Return the rows whose error is no more than the rounding of a data file can cause."""
    deviations = np.abs(target - np.median(target))
    is_exact: Mask = np.abs(target - predictions) <= _EXACT_TOLERANCE * (deviations + np.median(deviations))
    return is_exact


def _select_fit(fits: list[NoiseFit]) -> NoiseFit:
    return min(fits, key=lambda fit: fit.nats + _compute_required_gain(fit.model, len(fit.is_outlier)))


def _compute_required_gain(model: NoiseModel, row_count: int) -> float:
    """Return the nats that `model` must gain over least squares, beyond the penalties in its description length."""
    is_precise = model.relative_std <= _MAX_PRECISE_RELATIVE_STD
    proportional_rate = _MIN_PRECISE_GAIN_NATS_PER_ROW if is_precise else _MIN_GAIN_NATS_PER_ROW
    rates = proportional_rate * bool(model.relative_std), _MIN_GAIN_NATS_PER_ROW * bool(model.outlier_fraction)
    return sum(max(0.0, rate * row_count - PENALTY_NATS) for rate in rates)


class _Residuals:
    """The absolute errors of one formula.

    The variance is parameterized by its `crossover`, the prediction at which the constant and proportional parts are
    equal: infinity for constant noise, and 0 for purely proportional noise.
    """

    def __init__(self, target: Floats, predictions: Floats, weights: Floats | None, parameter_count: int) -> None:
        self.target, self.parameter_count = target, parameter_count
        self.sample = sample_row_indices(len(target), _MAX_SAMPLE_ROWS)
        self.median = float(np.median(target[self.sample]))
        self.spread = float(np.median(np.abs(target[self.sample] - self.median)))
        is_finite = np.isfinite(predictions)
        self.magnitudes = np.abs(np.where(is_finite, predictions, target))
        rounding_errors = _ROUNDING_ERROR * np.abs(target) + _CONVERGENCE_ERROR * self.spread + 1e-300
        self.errors = np.maximum(np.where(is_finite, np.abs(target - predictions), np.inf), rounding_errors)
        self.row_scales = 1.0 if weights is None else np.exp((np.log(weights).mean() - np.log(weights)) / 2)
        self.scaled_errors = self.errors / self.row_scales
        self._shapes_by_crossover = {math.inf: np.ones(1)}

    @property
    def is_target_mostly_constant(self) -> bool:
        """Whether half of the targets are equal, as in zero-inflated data."""
        return not self.spread

    def select_crossover(self) -> float:
        """Return the crossover of maximum likelihood under heavy tails, so that outliers do not decide it."""
        magnitudes, errors = self.magnitudes[self.sample], self.scaled_errors[self.sample]
        if not (nonzero := magnitudes[magnitudes > 0]).size:
            return math.inf
        lowest, highest = np.log(np.quantile(nonzero, [0.02, 0.9]))
        crossovers = np.exp(np.linspace(lowest, highest, _CROSSOVER_COUNT))
        crossovers = np.append(crossovers, 0.0) if len(nonzero) == len(magnitudes) else crossovers
        shapes = np.vstack((np.ones_like(magnitudes), np.hypot(crossovers[:, None], magnitudes)))
        scales = shapes * (np.median(errors / shapes, axis=1, keepdims=True) / _STUDENT_MEDIAN)
        nats = np.fmin(_compute_student_nats(errors, scales), self._compute_outlier_nats(self.sample, 1)).sum(axis=1)
        nats[1:] += PENALTY_NATS + (crossovers > 0)  # one more nat for a constant part
        return float(np.append(math.inf, crossovers)[nats.argmin()])

    def find_outliers(self, crossover: float) -> Mask:
        """Return the rows that are likelier as gross errors than as noise.

        The noise is normal or Student's t, whichever fits better. Under the latter, the tail of an ordinary
        heavy-tailed distribution has no outliers. In a still heavier tail, outliers must lie beyond a gap.
        """
        shapes = self._compute_shapes(crossover)
        ratios = self.scaled_errors / shapes
        median_ratio = np.median(ratios[self.sample]) * math.sqrt(len(ratios) / (len(ratios) - self.parameter_count))
        is_extreme = ratios > MIN_OUTLIER_STDS * MAD_TO_STD * median_ratio
        if not is_extreme.any():
            return is_extreme
        outlier_nats = self._compute_outlier_nats(slice(None), np.count_nonzero(is_extreme))
        stds = shapes * median_ratio * np.sqrt(np.mean(np.square(ratios[~is_extreme] / median_ratio)))
        normal_nats = np.square(self.scaled_errors / stds) / 2 + np.log(stds) + _NORMAL_LOG_NORMALIZER
        student_nats = _compute_student_nats(self.scaled_errors, shapes * median_ratio / _STUDENT_MEDIAN)
        inlier_nats = min(normal_nats, student_nats, key=lambda nats: np.fmin(nats, outlier_nats).sum())
        margin = 0.0 if inlier_nats is normal_nats else PENALTY_NATS
        is_extreme &= self.scaled_errors > MIN_OUTLIER_STDS * stds  # the median alone is an imprecise scale
        is_outlier: Mask = is_extreme & ~(inlier_nats <= outlier_nats + margin)
        if np.mean(is_extreme & ~is_outlier) > _MAX_TAIL_FRACTION:  # as near a pole, the tail has no natural end
            ordered = np.sort(ratios[is_extreme])
            gap_ends = ordered[1:][ordered[1:] > _MIN_GAP_RATIO * ordered[:-1]]
            is_outlier &= ratios >= gap_ends.min(initial=np.inf)
        return is_outlier

    def fit_inliers(self, crossover: float, is_outlier: Mask) -> NoiseFit:
        """Fit the scale of the noise to the rows other than `is_outlier`."""
        row_count, outlier_count = len(is_outlier), int(np.count_nonzero(is_outlier))
        inliers = ~is_outlier if outlier_count else slice(None)
        shapes = self._compute_shapes(crossover)
        ratios = (self.scaled_errors / shapes)[inliers]
        degrees_of_freedom, largest = max(1, len(ratios) - self.parameter_count), ratios.max()
        scale = float(largest * np.sqrt(np.square(ratios / largest).sum() / degrees_of_freedom))
        scale = scale if math.isfinite(scale) else math.inf
        nats = len(ratios) * (math.log(scale) + 0.5 + _NORMAL_LOG_NORMALIZER)
        penalty = PENALTY_NATS * len(ratios) / degrees_of_freedom
        if outlier_count:
            nats += penalty + self._compute_outlier_nats(is_outlier, outlier_count).sum()
        if crossover == math.inf:
            return NoiseFit(NoiseModel(scale, 0.0, outlier_count / row_count), is_outlier, float(nats))
        nats += penalty + np.log(shapes[inliers]).sum()
        return NoiseFit(NoiseModel(scale * crossover, scale, outlier_count / row_count), is_outlier, float(nats))

    def _compute_shapes(self, crossover: float) -> Floats:
        """Return the standard deviations up to a factor."""
        if crossover not in self._shapes_by_crossover:
            self._shapes_by_crossover[crossover] = np.hypot(crossover, self.magnitudes)
        return self._shapes_by_crossover[crossover]

    def _compute_outlier_nats(self, rows: np.ndarray | slice, outlier_count: int | np.integer) -> Floats:
        """Return the length of each of `rows` as an outlier: its index, and its target.

        The target is coded relative to the prediction or to the median, whichever is closer. The latter bounds the
        length of a row with a wrong input.
        """
        distances = np.minimum(self.errors[rows], np.abs(self.target[rows] - self.median) + self.spread)
        distances = distances / np.broadcast_to(self.row_scales, self.target.shape)[rows]
        nats: Floats = np.log(distances) + (OUTLIER_MAGNITUDE_NATS + 1 + math.log(len(self.target) / outlier_count))
        return nats


def _compute_student_nats(errors: Floats, scales: Floats) -> Floats:
    """Return the negative log density of Student's t distribution."""
    tails = (_STUDENT_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(np.square(errors / scales) / _STUDENT_DEGREES_OF_FREEDOM)
    nats: Floats = tails + np.log(scales) + _STUDENT_LOG_NORMALIZER
    return nats
