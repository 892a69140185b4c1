"""The coefficients of an additive model under shape constraints, which are linear inequalities in them."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy

from vgp.arrays import Array, Floats, Ints
from vgp.search.prior.shapes import ShapeProbes
from vgp.search.terms.context import SearchContext


def constrain_coefficients(
    context: SearchContext,
    models: Sequence[tuple[Ints, Floats, float]],
    all_probes: Sequence[ShapeProbes],
    margin: float,
    skips_valid: bool = False,
) -> Iterator[tuple[int, Floats, float]]:
    """Refit the coefficients and the offset of `models` subject to the inequalities of `all_probes`.

    Each model is a tuple of its terms, coefficients and offset. An inequality must hold by the fraction `margin` of the
    sum of the magnitudes of its terms, which covers the gaps between the probes and the overestimate of interval
    bounds. With `skips_valid`, a model that satisfies the inequalities without that margin is not refitted.

    Yield the index of a model, its coefficients with the offset last, and its mean loss, infinite without a solution.
    """
    one = context.store.intern_constant(1.0)
    roots = np.concatenate([np.append(terms, one) for terms, _, _ in models])
    differences = np.hstack([probes.compute_differences(context.store, roots) for probes in all_probes])
    bounds, values, stop = np.concatenate([probes.bounds for probes in all_probes]), context.compute_values(roots), 0
    for index, (terms, outer_coefficients, offset) in enumerate(models):
        rows, coefficients = slice(stop, stop := stop + len(terms) + 1), np.append(outer_coefficients, offset)
        if not (skips_valid and (coefficients @ differences[rows] >= bounds).all()):
            margins = margin * np.abs(coefficients) @ np.abs(differences[rows])
            yield index, *_minimize_loss(context, values[rows, :], coefficients, differences[rows].T, bounds + margins)


def _minimize_loss(
    context: SearchContext, columns: Array, start: Floats, matrix: Floats, bounds: Floats
) -> tuple[Floats, float]:
    """Minimize the loss of ``x @ columns``, to second order around `start`, subject to ``matrix @ x >= bounds``."""
    to_device, objective = context.execution.to_device, context.device_objective
    equations = objective.build_normal_equations(
        columns[None, ...], to_device(start[None]) @ columns, np.zeros(1, bool)
    )
    optimum, whitening = start + equations.solve()[0][0], equations.compute_whitening_matrices()[0]
    solution = optimum + _solve_least_distance(matrix @ whitening.T, bounds - matrix @ optimum) @ whitening
    return solution, objective.compute_mean_losses(to_device(solution[None]) @ columns).item()


def _solve_least_distance(matrix: Floats, bounds: Floats) -> Floats:
    """Return the shortest `x` with ``matrix @ x >= bounds``, or NaN. Its dual is non-negative least squares."""
    norms, count = np.linalg.norm(matrix, axis=1), matrix.shape[1]
    if not np.isfinite(norms).all() or np.isnan(bounds).any():
        return np.full(count, np.nan)
    distances = np.where(norms > 0, bounds / norms, -np.inf)
    if (scale := distances.max()) <= 0:
        return np.zeros(count)
    rows = distances > -1e3 * scale  # the others cannot become active, and would raise the condition number
    dual_matrix, target = np.vstack((matrix[rows].T / norms[rows], distances[rows] / scale)), np.eye(count + 1)[-1]
    try:
        residuals = dual_matrix @ scipy.optimize.nnls(dual_matrix, target)[0] - target
    except RuntimeError:  # the iteration limit
        return np.full(count, np.nan)
    return -scale * residuals[:-1] / residuals[-1] if residuals[-1] < -1e-6 else np.full(count, np.nan)
