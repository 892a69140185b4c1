"""Nonlinear mixed-effects models: each constant of a formula is shared, or normally distributed over the groups.

The marginal likelihood is the Laplace approximation with Gauss-Newton curvature. Every step works on one small Gram
matrix for each group, so its time is linear in the rows and in the groups.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats, Ints, Mask
from vgp.expressions import Expression
from vgp.expressions.parametric import build_template, compute_jacobian
from vgp.optimization.template_coordinates import find_linear_constants

VARYING_NATS = 6.0  # the penalty for a constant that varies: for its variance, and for the choice of it
_LOG_VARIANCE_STEP = 1.5
_VARIANCE_GRID = np.exp(np.arange(-3, 32, _LOG_VARIANCE_STEP))  # relative to the sampling variance in one group
# Of the squares about the mean, and about 0. The errors of a file with six digits or of a simulation are below these.
# They are smooth within a group, so every further varying constant would otherwise appear significant.
_MIN_RELATIVE_SQUARES, _MIN_ROUNDING_SQUARES = 1e-10, 1e-26
_INITIAL_DAMPING, _MIN_DAMPING, _DAMPING_FACTOR, _MAX_REJECTIONS = 1e-4, 1e-14, 30.0, 6
_BLOCKING_DAMPING = 1e12  # holds a constant at its bound
# A move by one standard error is 0.5 nats. A formula with redundant constants can gain less than that for dozens of
# iterations, each of which is a pass over all rows.
_TOLERANCE_NATS, _LONG_TABLE_TOLERANCE_NATS, _MIN_LONG_TABLE_ROWS = 0.03, 0.25, 100_000
_CONVERGED_NATS = 0.01  # a rejected step that loses less than this ends the iteration
_DIFFERENCE_STEP = 0.01  # in standard errors
_RESTART_COUNT, _RESTART_ITERATIONS, _RESTART_SPREAD = 10, 6, 0.3
_MIN_RESTART_ROWS, _MIN_RESTART_GROUP_ROWS = 20_000, 50  # the expected size of a sample, in all and in each group
_RANK_TOLERANCE = 1e-13  # relative to the largest eigenvalue of the scaled information matrix
_TILE_ROW_COUNT = 16_384  # keeps the values of the nodes of a formula in cache
_MIN_MATMUL_PRODUCTS = 8000  # of a group; with fewer, the overhead of a matrix product for each group dominates


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """Observations, and limits on the constants that are fitted to them. `groups` is sorted, and omits no index."""

    X: Floats
    y: Floats
    groups: Ints
    weights: Floats  # relative precisions; 0 for an outlier
    bounds: Floats | tuple[float, float] = (-math.inf, math.inf)  # the lower and the upper ones of a form's constants
    max_varying_count: float = math.inf

    @cached_property
    def starts(self) -> Ints:
        """The first row of each group."""
        return np.flatnonzero(np.diff(self.groups, prepend=-1))

    @cached_property
    def sizes(self) -> Ints:
        """The row count of each group."""
        return np.diff(self.starts, append=len(self.groups))

    @cached_property
    def root_weights(self) -> Floats:
        return np.sqrt(self.weights)

    @cached_property
    def tiles(self) -> list[tuple[slice, GroupedRows]]:
        """Consecutive blocks of the rows, each with the range of its groups. A group can span several tiles."""
        bounds = np.arange(_TILE_ROW_COUNT, len(self.y), _TILE_ROW_COUNT)
        blocks = zip(*(np.split(array, bounds) for array in (self.X, self.y, self.groups, self.weights)), strict=True)
        return [
            (slice(groups[0], groups[-1] + 1), GroupedRows(X, y, groups - groups[0], weights))
            for X, y, groups, weights in blocks
        ]

    def sum_tiles(self, group_sums: Sequence[Floats]) -> Floats:
        """Return the total of each group, given an array for each of `tiles` whose first axis indexes its groups."""
        totals = np.zeros((len(self.starts), *group_sums[0].shape[1:]))
        for (groups, _), array in zip(self.tiles, group_sums, strict=True):
            totals[groups] += array
        return totals

    @cached_property
    def observation_count(self) -> int:
        return int(np.count_nonzero(self.weights))

    @cached_property
    def min_squares(self) -> float:
        """The weighted sum of squared errors below which differences are attributed to rounding."""
        deviations = self.y - np.average(self.y, weights=self.weights)
        squares = _MIN_RELATIVE_SQUARES * np.square(deviations) + _MIN_ROUNDING_SQUARES * np.square(self.y)
        return float(self.weights @ squares) + 1e-300

    def replace_weights(self, weights: Floats) -> GroupedRows:
        """Return the rows with `weights`. An outlier becomes a copy of an inlier, so no formula is undefined on it."""
        if weights.all():
            return replace(self, weights=weights)
        inliers = np.lexsort((-weights, self.groups))[self.starts]  # one of each group
        rows = np.where(weights > 0, np.arange(len(weights)), inliers[self.groups])
        return replace(self, X=np.asfortranarray(self.X[rows]), y=self.y[rows], weights=weights)

    def subsample(self, rng: np.random.Generator, group_size: int) -> GroupedRows:
        """Return about `group_size` random rows of each larger group, and all rows of the others."""
        is_kept = rng.random(len(self.y)) * self.sizes[self.groups] < group_size
        is_kept[self.starts] = True
        X, groups = np.asfortranarray(self.X[is_kept]), self.groups[is_kept]
        return replace(self, X=X, y=self.y[is_kept], groups=groups, weights=self.weights[is_kept])

    def list_variables(self, values: Floats) -> list[Floats]:
        """Return the columns of `X`, and then each constant of `values` at each row."""
        return [*self.X.T, *np.repeat(values.T, self.sizes, axis=1)]

    def predict(self, formula: Expression, values: Floats) -> Floats:
        tables = (np.array(tile.list_variables(values[groups])).T for groups, tile in self.tiles)
        return np.concatenate(list(map(formula, tables)))

    def linearize(self, formula: Expression, values: Floats) -> Floats:
        """Return the weighted derivative by each constant and then the weighted residual, one row each."""
        columns = compute_jacobian(formula.nodes, self.list_variables(values), self.X.shape[1], self.y.shape)
        columns[-1] = self.y - columns[-1]
        columns *= self.root_weights
        return columns

    def compute_grams(self, left: Floats, right: Floats) -> Floats:
        """Return the inner products within each group, with shape (groups, len(left), len(right))."""
        if left.size * len(right) > _MIN_MATMUL_PRODUCTS * len(self.starts):
            bounds = pairwise([*self.starts.tolist(), len(self.y)])
            return np.array([left[:, start:stop] @ right[:, start:stop].T for start, stop in bounds])
        return np.array([np.add.reduceat(left * column, self.starts, axis=1) for column in right]).T

    def convert_to_nats(self, squares: Floats | float) -> Floats:
        """Return the negative log-likelihood, up to a constant, at the noise variance that `squares` imply."""
        nats: Floats = self.observation_count / 2 * np.log(np.maximum(squares, 0) + self.min_squares)
        return nats


class MixedFit(NamedTuple):
    """A formula with its constants for each group."""

    formula: Expression  # over the columns, and then the constants
    values: Floats  # (groups, constants)
    variances: Floats  # of each constant between the groups, over the noise variance; 0 if it is shared
    nats: float = math.inf  # the negative log marginal likelihood, plus `VARYING_NATS` for each variance

    @property
    def means(self) -> Floats:
        """The constants of the population."""
        return np.where(self.variances > 0, self.values.sum(axis=0) / len(self.values), self.values[0])

    def compute_penalties(self) -> Floats:
        """Return each group's squared distance from the population, in the unit of a weighted squared residual."""
        is_varying = self.variances > 0
        penalties: Floats = np.square(self.values - self.means)[:, is_varying] @ (1 / self.variances[is_varying])
        return penalties


class MixedCovariance(NamedTuple):
    """The covariance matrices of a `MixedFit`."""

    noise_variance: float  # at a weight of 1
    parameter_count: float  # the trace of the hat matrix
    means: Floats  # (constants, constants): of the population's constants
    groups: Floats  # (groups, constants, constants): of each group's constants, including the error of `means`
    spread: Floats  # (constants, constants): of the constants of a new group about the population's
    is_identifiable: Mask


class MarginalGrams(NamedTuple):
    """Inner products under the covariance that varying constants induce. The first axis indexes sets of variances."""

    grams: Floats  # (sets, groups, columns, constants + 1); the first columns are those of the last axis
    squares: Floats  # (sets, groups, columns): of each column with itself
    nats: Floats  # (sets,): the terms of `MixedFit.nats` other than that of the residuals

    @classmethod
    def from_grams(cls, fit: MixedFit, grams: Floats, squares: Floats, variance_sets: Floats) -> MarginalGrams:
        """Add the effect of the groups' deviations back to the residual, and integrate the deviations out."""
        count, deviations, grams, squares = len(fit.variances), fit.values - fit.means, grams.copy(), squares.copy()
        grams[:, :, count] += np.matvec(grams[:, :, :count], deviations)
        grams[:, count] += np.vecmat(deviations, grams[:, :count])
        squares[:, count] = grams[:, count, count]
        grams, squares = (np.repeat(array[None], len(variance_sets), axis=0) for array in (grams, squares))
        nats = VARYING_NATS * np.count_nonzero(variance_sets, axis=1)
        for index in np.flatnonzero(variance_sets.any(axis=0)):  # one Sherman-Morrison update for each
            variances = variance_sets[:, index, None]
            factors = 1 + variances * np.maximum(grams[:, :, index, index], 0)
            gains = grams[..., index] * (variances / factors)[..., None]
            squares -= gains * grams[..., index]
            grams -= gains[..., None] * grams[:, :, None, index]
            nats += np.log(factors).sum(axis=1) / 2
        return cls(grams, squares, nats)

    @property
    def residual_squares(self) -> Floats:
        squares: Floats = self.squares[:, :, self.grams.shape[-1] - 1].sum(axis=1)
        return squares

    def optimize_variances(self, rows: GroupedRows, squares: Floats, products: Floats) -> tuple[Floats, Floats]:
        """Return the best variance of one more varying constant, and the resulting `MixedFit.nats`.

        `squares` and `products`, of shape (sets, candidates, groups), are those of its derivative with itself and with
        the residual. The results have shape (sets, candidates).
        """
        squares = np.maximum(squares, 0)
        grid = _VARIANCE_GRID / squares.mean(axis=-1, keepdims=True)
        factors = 1 + grid[..., None] * squares[..., None, :]
        explained = grid * np.matvec(1 / factors, np.square(products))
        nats = rows.convert_to_nats(self.residual_squares[:, None, None] - explained) + np.log(factors).sum(axis=-1) / 2
        best = nats.argmin(axis=-1, keepdims=True).clip(1, len(_VARIANCE_GRID) - 2)
        before, center, after = np.moveaxis(np.take_along_axis(nats, best + np.arange(-1, 2), axis=-1), -1, 0)
        slope, curvature = (after - before) / 2, np.maximum(before - 2 * center + after, 1e-9)
        shift = (-slope / curvature).clip(-1, 1)  # to the vertex of the parabola through these three
        variances = np.take_along_axis(grid, best, axis=-1)[..., 0] * np.exp(_LOG_VARIANCE_STEP * shift)
        nats = center + shift * (slope + curvature * shift / 2) + self.nats[:, None] + VARYING_NATS
        return variances, np.where(np.isfinite(nats + variances), nats, np.inf)


@np.errstate(all="ignore")
def fit_mixed_model(
    rows: GroupedRows,
    start: MixedFit,
    iterations: int = 25,
    tolerance: float | None = None,
    max_nats: float = math.inf,
    poll: Callable[[], None] | None = None,
) -> MixedFit:
    """Alternate between selecting the variances and a Levenberg-Marquardt step of all constants.

    The iteration stops when it gains less than `tolerance` nats, or too little to get below `max_nats`. The result has
    infinite `nats` if the formula is not finite on every row. The default `tolerance` is larger on a long table.
    """
    if tolerance is None:
        tolerance = _LONG_TABLE_TOLERANCE_NATS if len(rows.y) > _MIN_LONG_TABLE_ROWS else _TOLERANCE_NATS
    fit = best = start._replace(nats=math.inf)
    point, damping = _Linearization.from_fit(rows, fit), _INITIAL_DAMPING
    if not np.isfinite(point.grams).all():
        return best
    if not fit.variances.any():  # otherwise any step with rescaling would improve on a start of the wrong magnitude
        fit = fit._replace(values=_rescale_linear_constants(rows, fit, point.grams).clip(*rows.bounds))
        point = _Linearization.from_fit(rows, fit)
    for iteration in range(iterations):
        if poll:
            poll()
        previous, fit = fit, _update_variances(rows, fit, point.grams)
        if has_new_varying := not np.array_equal(fit.variances > 0, previous.variances > 0):
            fit = _update_variances(rows, fit, point.grams)
            fit = _reassign_deviations(rows, fit, previous.means, point.grams)
            point = _Linearization.from_fit(rows, fit)
        try:
            fit, point, damping = _take_step(rows, _update_nats(rows, fit, point.grams), point, damping)
        except np.linalg.LinAlgError:
            break
        gain, best = best.nats - fit.nats, fit if fit.nats < best.nats else best
        cannot_reach_bound = iteration > 1 and best.nats - 4 * abs(gain) > max_nats
        if fit.nats == math.inf or cannot_reach_bound or (gain < tolerance and not has_new_varying):
            break
    return best


@np.errstate(all="ignore")
def restart_groups(rng: np.random.Generator, rows: GroupedRows, fit: MixedFit, poll: Callable[[], None]) -> MixedFit:
    """Return a start for `fit_mixed_model` in which every constant varies, with each group at the best of its optima.

    A group whose peak or frequency is far from the population's is otherwise left in a local optimum.
    """
    if len(rows.y) > _MIN_RESTART_ROWS:
        rows = rows.subsample(rng, max(_MIN_RESTART_GROUP_ROWS, _MIN_RESTART_ROWS // len(rows.starts)))
    means, noise_variance = fit.means, _sum_squares(fit, _compute_grams(rows, fit)) / rows.observation_count
    spreads = np.maximum(np.sqrt(fit.variances * noise_variance), _RESTART_SPREAD * np.abs(means)) + 1e-150
    precisions = (noise_variance + rows.min_squares) / np.square(spreads) + 1e-300

    def evaluate(values: Floats) -> tuple[Floats, Floats]:
        grams = _compute_grams(rows, fit._replace(values=values))
        losses = grams[:, -1, -1] + np.square(values - means) @ precisions
        return grams, np.where(np.isfinite(grams).all(axis=(1, 2)), losses, np.inf)

    best_values, best_losses = fit.values, np.full(len(fit.values), np.inf)
    for restart in range(_RESTART_COUNT):
        poll()
        values = np.clip(means + spreads * rng.normal(size=fit.values.shape), *rows.bounds) if restart else fit.values
        (grams, losses), damping = evaluate(values), np.full(len(values), 0.01)
        for _ in range(_RESTART_ITERATIONS):
            curvatures = np.where(np.isfinite(losses)[:, None, None], grams[:, :-1, :-1], 0) + np.diag(precisions)
            curvatures *= 1 + damping[:, None, None] * np.eye(len(means))
            gradients = grams[:, :-1, -1] - precisions * (values - means)
            trial_values = np.clip(values + np.linalg.solve(curvatures, gradients[..., None])[..., 0], *rows.bounds)
            trial_grams, trial_losses = evaluate(trial_values)
            is_better = trial_losses < losses
            values, losses = np.where(is_better[:, None], trial_values, values), np.minimum(trial_losses, losses)
            grams = np.where(is_better[:, None, None], trial_grams, grams)
            damping *= np.where(is_better, 0.2, 8)
        best_values = np.where((losses < best_losses)[:, None], values, best_values)
        best_losses = np.minimum(losses, best_losses)
    return MixedFit(fit.formula, best_values, 1 / precisions)


@np.errstate(all="ignore")
def estimate_covariance(rows: GroupedRows, fit: MixedFit) -> MixedCovariance:
    """Return the covariances of the linearized model, conditional on the estimated variances."""
    grams, is_varying, (group_count, count) = _compute_grams(rows, fit), fit.variances > 0, fit.values.shape
    inverses, couplings, information = _eliminate_groups(fit, grams[:, :-1, :-1], np.ones_like(fit.values))
    scales = np.sqrt(np.abs(np.diagonal(information))) + 1e-150
    eigenvalues, eigenvectors = np.linalg.eigh(
        np.nan_to_num(information / scales / scales[:, None], posinf=0, neginf=0)
    )
    is_determined = eigenvalues > _RANK_TOLERANCE * eigenvalues.max(initial=0)
    factor = eigenvectors[:, is_determined] / np.sqrt(eigenvalues[is_determined]) / scales[:, None]
    sensitivities = np.tile(np.eye(count), (group_count, 1, 1))  # of a group's constants to the population's
    sensitivities[:, is_varying] = -inverses @ couplings
    covariances = (sensitivities @ factor) @ (sensitivities @ factor).mT
    block = np.ix_(is_varying, is_varying)
    covariances[:, *block] += inverses
    noise_variance = _sum_squares(fit, grams) / max(1, rows.observation_count - int(is_determined.sum()))
    deviations, spread = (fit.values - fit.means)[:, is_varying], np.zeros((count, count))
    spread[block] = (deviations.T @ deviations + noise_variance * inverses.sum(axis=0)) / max(1, group_count - 1)
    return MixedCovariance(
        noise_variance,
        float((covariances * grams[:, :-1, :-1]).sum()),
        noise_variance * factor @ factor.T,
        noise_variance * covariances,
        spread,
        (np.abs(eigenvectors[:, ~is_determined]) < 1e-4).all(axis=1),
    )


class _Linearization(NamedTuple):
    columns: list[Floats]  # the result of `GroupedRows.linearize` for each tile
    grams: Floats

    @classmethod
    def from_fit(cls, rows: GroupedRows, fit: MixedFit) -> _Linearization:
        columns, grams = [], []
        for groups, tile in rows.tiles:
            columns.append(tile.linearize(fit.formula, fit.values[groups]))
            grams.append(tile.compute_grams(columns[-1], columns[-1]))
        return cls(columns, rows.sum_tiles(grams))


def _compute_grams(rows: GroupedRows, fit: MixedFit) -> Floats:
    return _Linearization.from_fit(rows, fit).grams


def _sum_squares(fit: MixedFit, grams: Floats) -> float:
    return float(grams[:, -1, -1].sum() + fit.compute_penalties().sum())


def _update_variances(rows: GroupedRows, fit: MixedFit, grams: Floats) -> MixedFit:
    """Optimize each variance given the others. At most one constant changes between shared and varying."""
    if not (count := len(fit.variances)) or len(grams) < 2:
        return fit
    indices, is_varying = np.arange(count), fit.variances > 0
    deviations = fit._replace(variances=np.ptp(fit.values, axis=0))  # of a constant that has just become shared too
    marginal = MarginalGrams.from_grams(
        deviations, grams, np.diagonal(grams, axis1=1, axis2=2), fit.variances * (1 - np.eye(count))
    )
    squares, products = marginal.squares[indices, :, indices], marginal.grams[indices, :, indices, -1]
    variances, nats = (array[:, 0] for array in marginal.optimize_variances(rows, squares[:, None], products[:, None]))
    gains = (marginal.nats + rows.convert_to_nats(marginal.residual_squares) - nats) * np.where(is_varying, -1, 1)
    variances = np.where(np.isfinite(nats), variances, fit.variances)
    gains[~is_varying & (np.count_nonzero(is_varying) >= rows.max_varying_count)] = 0
    if gains[index := gains.argmax()] > 0:  # the other variances are conditional on the former state of this one
        return fit._replace(variances=np.where(indices == index, variances * ~is_varying, fit.variances))
    return fit._replace(variances=variances * is_varying)


def _reassign_deviations(rows: GroupedRows, fit: MixedFit, means: Floats, grams: Floats) -> MixedFit:
    """Return `fit` with the deviations from `means` that are best in the linearized model, under its new variances."""
    is_varying, curvatures, values = fit.variances > 0, grams[:, :-1, :-1], np.tile(means, (len(grams), 1))
    products = grams[:, :-1, -1] + np.matvec(curvatures, fit.values - means)
    values[:, is_varying] += np.matvec(_invert_blocks(fit, curvatures), products[:, is_varying])
    return fit._replace(values=values.clip(*rows.bounds))


def _invert_blocks(fit: MixedFit, curvatures: Floats) -> Floats:
    """Return the covariance of each group's varying constants, given the others and a noise variance of 1."""
    is_varying = fit.variances > 0
    blocks = curvatures[:, is_varying][:, :, is_varying] + np.diag(1 / fit.variances[is_varying])
    identity = np.eye(blocks.shape[-1])
    return np.linalg.inv(blocks * (1 + _MIN_DAMPING * identity) + 1e-300 * identity)  # so that none is singular


def _eliminate_groups(fit: MixedFit, curvatures: Floats, loadings: Floats) -> tuple[Floats, Floats, Floats]:
    """Reduce the normal equations of all constants to those of the population's, by a Schur complement.

    `loadings` are the changes of each group's constants with the population's that leave its penalty unchanged. Return
    the inverse of each group's block, its coupling to the population's constants, and their information matrix.
    """
    is_varying = fit.variances > 0
    precisions = np.diag(np.where(is_varying, 1 / fit.variances, 0))
    inverses = _invert_blocks(fit, curvatures)
    couplings = (curvatures * ~is_varying - precisions * loadings[:, None])[:, is_varying]
    information = curvatures.sum(axis=0) * np.outer(~is_varying, ~is_varying)
    information += precisions * np.square(loadings).sum(axis=0)
    return inverses, couplings, information - (couplings.mT @ inverses @ couplings).sum(axis=0)


@lru_cache(maxsize=64)
def _find_linear_indices(formula: Expression, column_count: int) -> Ints:
    return np.flatnonzero(find_linear_constants(build_template(formula, column_count)))


def _rescale_linear_constants(rows: GroupedRows, fit: MixedFit, grams: Floats) -> Floats:
    """Return the constants, with each linear one multiplied in all groups by the factor of least squares.

    As in variable projection, a step can then follow the curved valley of the loss of a formula such as a*x**b.
    """
    indices, factors = _find_linear_indices(fit.formula, rows.X.shape[1]), np.ones(len(fit.variances))
    values = fit.values[:, indices]
    products = (grams[:, indices][:, :, indices] * values[:, :, None] * values[:, None]).sum(axis=0)
    if np.isfinite(products).all():
        factors[indices] += np.linalg.pinv(products, hermitian=True) @ (grams[:, indices, -1] * values).sum(axis=0)
    return fit.values * factors


def _update_nats(rows: GroupedRows, fit: MixedFit, grams: Floats) -> MixedFit:
    is_varying = fit.variances > 0
    scales = np.sqrt(fit.variances[is_varying])
    curvatures = grams[:, :-1, :-1][:, is_varying][:, :, is_varying] * np.outer(scales, scales)
    signs, log_determinants = np.linalg.slogdet(curvatures + np.eye(len(scales)) * (1 + _MIN_DAMPING * curvatures))
    nats = log_determinants.sum() / 2 + VARYING_NATS * len(scales) + rows.convert_to_nats(_sum_squares(fit, grams))
    return fit._replace(nats=float(nats) if np.isfinite(nats + grams.sum()) and (signs > 0).all() else math.inf)


def _compute_descent(rows: GroupedRows, fit: MixedFit, point: _Linearization) -> Floats:
    """Return the negative gradient of `nats` for each group's constants, times the noise variance.

    Without that of the log determinant, an exponent would drift to where its amplitude, and so its penalty, is smaller.
    It is the change of the Jacobian in a direction that differs from row to row, so it takes one finite difference.
    """
    is_varying = fit.variances > 0
    descent: Floats = point.grams[:, :-1, -1] - np.where(is_varying, (fit.values - fit.means) / fit.variances, 0)
    if not is_varying.any():
        return descent
    noise_std = np.sqrt((_sum_squares(fit, point.grams) + rows.min_squares) / rows.observation_count)
    gains, changes = _DIFFERENCE_STEP * noise_std * _invert_blocks(fit, point.grams[:, :-1, :-1]), []
    for (groups, tile), columns in zip(rows.tiles, point.columns, strict=True):
        jacobian, row_values = columns[:-1], np.repeat(fit.values[groups].T, tile.sizes, axis=1)
        row_gains = np.repeat(gains[groups].T, tile.sizes, axis=2)
        row_values[is_varying] += np.einsum("jin,jn->in", row_gains, jacobian[is_varying])
        shifted = compute_jacobian(fit.formula.nodes, [*tile.X.T, *row_values], tile.X.shape[1], tile.y.shape)[:-1]
        changes.append(np.add.reduceat(shifted * tile.root_weights - jacobian, tile.starts, axis=1).T)
    descent -= noise_std / _DIFFERENCE_STEP * rows.sum_tiles(changes)
    return descent


def _take_step(
    rows: GroupedRows, fit: MixedFit, point: _Linearization, damping: float
) -> tuple[MixedFit, _Linearization, float]:
    """Return the fit, its linearization and the damping after one accepted step, if there is one."""
    is_varying, identity, descent = fit.variances > 0, np.eye(len(fit.variances)), _compute_descent(rows, fit, point)
    # An amplitude keeps its relative variation during the step, which a fixed variance would restrict.
    is_amplitude, means = np.zeros_like(is_varying), fit.means
    is_amplitude[_find_linear_indices(fit.formula, rows.X.shape[1])] = True
    is_amplitude &= is_varying & (fit.values * means > 0).all(axis=0) & ~is_amplitude.all()
    loadings = np.where(is_amplitude, fit.values / means, 1)
    low, high = rows.bounds
    directions = np.where(is_varying, descent, descent.sum(axis=0))
    is_blocked = np.where(directions > 0, fit.values >= high, fit.values <= low)
    for _ in range(_MAX_REJECTIONS):
        dampings = np.where(is_blocked, _BLOCKING_DAMPING, damping)[:, None]
        inverses, couplings, information = _eliminate_groups(
            fit, point.grams[:, :-1, :-1] * (1 + dampings * identity), loadings
        )
        group_steps = np.matvec(inverses, descent[:, is_varying])
        gradient = descent.sum(axis=0) * ~is_varying - np.vecmat(group_steps, couplings).sum(axis=0)
        step = np.linalg.solve(information + identity * (np.diagonal(information) == 0), gradient)
        values = fit.values + step * ~is_varying
        values[:, is_varying] += group_steps - np.matvec(inverses, couplings @ step)
        trial = fit._replace(values=values.clip(low, high))
        for is_rescaled in (False, True):
            variances = fit.variances * np.where(is_amplitude, np.square(trial.means / means), 1)
            trial_point = _Linearization.from_fit(rows, trial)
            trial = _update_nats(rows, trial._replace(variances=variances), trial_point.grams)
            if trial.nats <= fit.nats + 1e-9 and trial.nats < math.inf and np.array_equal(variances > 0, is_varying):
                return trial, trial_point, max(damping / _DAMPING_FACTOR, _MIN_DAMPING)
            if is_rescaled or trial.nats == math.inf:
                break
            trial = fit._replace(values=_rescale_linear_constants(rows, trial, trial_point.grams).clip(low, high))
        if trial.nats < fit.nats + _CONVERGED_NATS:
            break
        damping = max(damping * _DAMPING_FACTOR, _INITIAL_DAMPING)
    return fit, point, damping
