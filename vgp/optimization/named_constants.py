"""Multi-start Levenberg-Marquardt on the named constants of a formula template, with variable projection.

A given form cannot be recentered, so its Jacobian can be very ill-conditioned, as that of a cubic in calendar years is.
This solver therefore factors the Jacobian by QR. The normal equations, which the searches use, square its condition.
"""

from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats, Mask
from vgp.evaluation import Evaluator, Objective
from vgp.evaluation.context import ExecutionContext
from vgp.evaluation.numpy_backend import NumpyBackend
from vgp.expressions import Store
from vgp.expressions.postfix import enumerate_constants, get_constants
from vgp.optimization.least_squares import DeviceObjective
from vgp.optimization.template_coordinates import TemplateCoordinates

_INITIAL_DAMPING, _MAX_DAMPING = 1e-2, 1e7
_DAMPING_DIVISOR, _DAMPING_MULTIPLIER = 10, 6
_RANK_TOLERANCE = 4e-16  # relative to the largest singular value of the columns of the linear constants
_REDUNDANCY_TOLERANCE = 1e-12  # a direction of the nonlinear constants with less relative effect is not followed


@np.errstate(all="ignore")
def fit_form(
    evaluator: Evaluator,
    objective: Objective,
    coordinates: TemplateCoordinates,
    starts: Floats,
    iterations: int,
    tolerance: float = 1e-10,
) -> tuple[Floats, Floats]:
    """Return the constants that each row of `starts` converges to, and their mean losses.

    Under squared error, the starting values of the linear constants do not matter. The iteration stops once no loss can
    decrease by the fraction `tolerance`. A start whose optimum is outside the template's bounds is run again, with its
    steps projected onto them.
    """
    template, starts = coordinates.template, coordinates.invert_divisors(starts)
    solver = _TemplateSolver(evaluator, objective, coordinates, len(starts))
    constants, losses = solver.run(starts, iterations, tolerance)
    if (rows := np.flatnonzero((template.is_bounded & ~template.check_bounds(constants)).any(axis=1))).size:
        starts = np.vstack((solver.run(starts, 0, tolerance)[0][rows], constants[rows], starts[rows]))
        solver = _TemplateSolver(evaluator, objective, coordinates.separate_bounded(), len(starts), template.bounds)
        optima, new_losses = solver.run(np.clip(starts, *template.bounds), iterations, tolerance)
        best = new_losses.reshape(-1, len(rows)).argmin(axis=0) * len(rows) + np.arange(len(rows))
        constants[rows], losses[rows] = optima[best], new_losses[best]
    return coordinates.invert_divisors(constants), losses


class _Iterate(NamedTuple):
    constants: Floats  # (starts, constants)
    predictions: Floats  # (starts, rows)
    losses: Floats


class _LocalModel(NamedTuple):
    """The loss near an iterate as least squares, by the SVD of the Jacobian with the linear columns projected out."""

    row_scales: Floats  # (starts, rows): the square roots of the Gauss-Newton weights
    residuals: Floats  # (starts, rows): the Newton step of each prediction
    directions: Floats  # (starts, constants, nonlinear constants): the right singular vectors as steps of the constants
    singular_values: Floats  # (starts, nonlinear constants)
    components: Floats  # of the scaled residuals along the left singular vectors
    max_decreases: Floats  # of the loss, by an undamped step


class _TemplateSolver:
    """Has one copy of the template on a tape for each start. Each constant with `bounds` needs its own axis."""

    def __init__(
        self,
        evaluator: Evaluator,
        objective: Objective,
        coordinates: TemplateCoordinates,
        start_count: int,
        bounds: Floats | None = None,
    ) -> None:
        self.bounds = bounds
        template, store = coordinates.template, Store(evaluator.X.shape[1])
        root = store.insert_tree(enumerate_constants(template.nodes))
        self.context, self.tape = evaluator.context, evaluator.build_tape(store, np.full(start_count, root))
        self.objective = DeviceObjective(ExecutionContext(NumpyBackend()), objective)
        self.parameters = np.arange(len(self.tape.constants)).reshape(start_count, -1)
        order = self.tape.constants[self.parameters[0]].astype(np.intp)
        self.literals, self.ties = get_constants(template.nodes)[order], template.tie_matrix[order]
        self.is_linear, self.whitening = coordinates.is_linear, coordinates.build_whitening_matrix()

    def run(self, starts: Floats, iterations: int, tolerance: float) -> tuple[Floats, Floats]:
        objective, is_quadratic = self.objective, self.objective.is_quadratic
        if is_quadratic:
            starts = self._solve_linear_constants(starts, objective.target, np.sqrt(objective.weights))
        iterate, damping = self._evaluate(starts), np.full(len(starts), _INITIAL_DAMPING)
        model = self._linearize(iterate)
        for remaining_count in reversed(range(iterations)):
            self.context.poll()
            if not ((model.max_decreases > tolerance * np.abs(iterate.losses)) & (damping < _MAX_DAMPING)).any():
                break
            lengths = model.components * model.singular_values / (model.singular_values**2 + damping[:, None])
            constants = iterate.constants + np.matvec(model.directions, np.nan_to_num(lengths))
            constants = constants if self.bounds is None else np.clip(constants, *self.bounds)
            # Under another loss, a full Newton step of the linear constants can overshoot, so it is damped too.
            target = (
                objective.target if is_quadratic else iterate.predictions + model.residuals / (1 + damping[:, None])
            )
            trial = self._evaluate(self._solve_linear_constants(constants, target, model.row_scales))
            is_accepted = trial.losses < iterate.losses
            iterate = _Iterate(*_select_starts(is_accepted, trial, iterate))
            if remaining_count and is_accepted.any():
                model = _LocalModel(*_select_starts(is_accepted, self._linearize(trial), model))
            # A damping far below every squared singular value would need many rejected steps to take effect again.
            min_damping = (
                0.1 * np.where(model.singular_values > 0, model.singular_values, 1).min(axis=1, initial=1) ** 2
            )
            increased_damping = _DAMPING_MULTIPLIER * np.maximum(damping, min_damping)
            damping = np.where(is_accepted, damping / _DAMPING_DIVISOR, increased_damping)
        return iterate.constants, iterate.losses

    def _compute_values(self, constants: Floats) -> Floats:
        return self.context.to_host(self.tape.compute_values(np.ravel(self.literals + constants @ self.ties.T))).copy()

    def _compute_jacobian(self, directions: Floats) -> Floats:
        """Return the derivatives along the columns of `directions`, with shape (starts, directions, rows)."""
        literal_directions = self.ties @ directions
        is_needed = literal_directions.any(axis=1)
        columns = self.context.to_host(self.tape.compute_jacobian(self.parameters[:, is_needed]))
        jacobian: Floats = literal_directions[is_needed].T @ _zero_nonfinite(columns)  # 0**b gives 0*log(0)
        return jacobian

    def _evaluate(self, constants: Floats) -> _Iterate:
        predictions = self._compute_values(constants)
        losses = np.where(np.isfinite(constants).all(axis=1), self.objective.compute_mean_losses(predictions), np.inf)
        return _Iterate(constants, predictions, losses)

    def _solve_linear_constants(self, constants: Floats, target: Floats, row_scales: Floats) -> Floats:
        """Return `constants` with the linear ones replaced by their weighted least-squares fit to `target`."""
        if not self.is_linear.any():
            return constants
        constants = np.where(self.is_linear, 0.0, constants)
        residuals = target - self._compute_values(constants)
        columns = self._compute_jacobian(self.whitening[:, self.is_linear])
        factor, projections, scales = _factor_columns(columns, residuals, row_scales)
        constants[:, self.is_linear] = np.matvec(np.linalg.pinv(factor, _RANK_TOLERANCE), projections) * scales
        return constants

    def _linearize(self, iterate: _Iterate) -> _LocalModel:
        """Return the local model at `iterate`, which must be the point that the tape was last evaluated at."""
        objective, linear_count = self.objective, np.count_nonzero(self.is_linear)
        curvatures = objective.compute_curvatures(iterate.predictions)
        residuals = _zero_nonfinite(-objective.compute_gradients(iterate.predictions) / curvatures)
        row_scales = np.broadcast_to(_zero_nonfinite(np.sqrt(curvatures * objective.weights)), residuals.shape)
        directions = self.whitening[:, order := np.argsort(~self.is_linear, kind="stable")]
        columns = self._compute_jacobian(directions)
        if self.bounds is not None:  # a constant stays at a bound while the loss decreases outward
            descent, values = np.matvec(columns, residuals * row_scales**2), iterate.constants[:, order]
            columns[np.where(descent < 0, values <= self.bounds[0, order], values >= self.bounds[1, order])] = 0
        factor, projections, scales = _factor_columns(columns, residuals, row_scales)
        projected = factor[:, linear_count:, linear_count:]
        norms = np.linalg.norm(projected, axis=1)
        inverse_norms = np.where(norms > _REDUNDANCY_TOLERANCE, 1 / norms, 0.0)
        left, singular_values, right = np.linalg.svd(projected * inverse_norms[:, None, :])
        singular_values[singular_values < _REDUNDANCY_TOLERANCE] = 0
        components = np.vecmat(projections[:, linear_count:], left) * (singular_values > 0)
        steps = directions[:, linear_count:] @ (right.mT * (inverse_norms * scales[:, linear_count:])[:, :, None])
        solvable = components if objective.is_quadratic else np.hstack((projections[:, :linear_count], components))
        return _LocalModel(row_scales, residuals, steps, singular_values, components, np.vecdot(solvable, solvable) / 2)


def _factor_columns(columns: Floats, residuals: Floats, row_scales: Floats) -> tuple[Floats, Floats, Floats]:
    """Return R of the QR factorization of the weighted `columns`, Q' times the weighted `residuals`, and column scales.

    Each column is first multiplied by its scale, which makes its largest entry 1, or is 0 for an unusable column.
    """
    start_count, column_count, row_count = columns.shape
    matrices = np.zeros((start_count, column_count + 1, max(row_count, column_count)))  # so that R is square
    matrices[:, :-1, :row_count] = columns * row_scales[..., None, :]
    scales = _zero_nonfinite(1 / np.abs(matrices[:, :-1]).max(axis=2))
    matrices[:, :-1] *= scales[:, :, None]
    matrices[:, -1, :row_count] = _zero_nonfinite(residuals * row_scales)
    factor = _zero_nonfinite(np.linalg.qr(matrices.mT, mode="r")[:, :column_count])
    return factor[:, :, :-1], factor[:, :, -1], scales


def _zero_nonfinite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, 0.0)


def _select_starts(condition: Mask, new: tuple[Floats, ...], old: tuple[Floats, ...]) -> list[Floats]:
    return [np.where(condition, a.T, b.T).T for a, b in zip(new, old, strict=True)]
