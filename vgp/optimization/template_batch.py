"""Levenberg-Marquardt with variable projection on the named constants of many different templates at once."""

from collections.abc import Sequence

import numpy as np

from vgp.arrays import Array, Floats, Ints, Mask
from vgp.evaluation import Evaluator, Objective
from vgp.expressions import Store
from vgp.expressions.postfix import enumerate_constants, get_constants
from vgp.expressions.templates import FormulaTemplate
from vgp.optimization.least_squares import DeviceObjective, NormalEquations
from vgp.optimization.template_coordinates import find_linear_constants

_INITIAL_DAMPING, _MAX_DAMPING, _DAMPING_FACTOR = 1e-3, 1e5, 10


class TemplateBatch:
    """Copies of several templates on one tape. Their constants have shape (copy_count, the largest constant count).

    Parameters
    ----------
    evaluator : Evaluator
        `compute_values` and `compute_jacobian` return arrays on its device.
    objective : Objective
    templates : sequence of FormulaTemplate
    indices : ndarray of shape (copy_count,)
        The index into `templates` of each copy.
    """

    def __init__(
        self, evaluator: Evaluator, objective: Objective, templates: Sequence[FormulaTemplate], indices: Ints
    ) -> None:
        store, shapes = Store(evaluator.X.shape[1]), [template.tie_matrix.shape for template in templates]
        roots = np.array([store.insert_tree(enumerate_constants(template.nodes)) for template in templates])
        self._tape = evaluator.build_tape(store, roots[indices])
        self._objective = DeviceObjective(evaluator.context, objective)
        ties = np.zeros((len(templates), *np.max(shapes, axis=0)))
        literals, (low, high, is_linear) = np.zeros(ties.shape[:2]), np.zeros((3, len(templates), ties.shape[2]))
        for index, (template, (literal_count, count)) in enumerate(zip(templates, shapes, strict=True)):
            ties[index, :literal_count, :count] = template.tie_matrix
            literals[index, :literal_count] = get_constants(template.nodes)
            (low[index, :count], high[index, :count]) = template.bounds
            is_linear[index, :count] = find_linear_constants(template)
        self._ties, self._literals = ties[indices], literals[indices]
        self._bounds, self._is_linear = (low[indices], high[indices]), is_linear[indices] > 0
        # The copy and the literal of each parameter of the tape, and the inverse mapping.
        self._positions = self._tape.tree_indices, self._tape.constants.astype(np.intp)
        self._parameters = np.full(self._literals.shape, -1)
        self._parameters[self._positions] = np.arange(len(self._tape.constants))

    def compute_values(self, constants: Floats) -> Array:
        """Return the values of each copy, with shape (copy_count, row_count)."""
        literals = self._literals + np.matvec(self._ties, constants)
        return self._tape.compute_values(literals[self._positions])

    def compute_jacobian(self, is_needed: Mask | bool = True) -> Array:
        """Return the derivatives at the last `compute_values` by the constants, and 0 for those not needed."""
        ties = self._ties * np.broadcast_to(is_needed, self._is_linear.shape)[:, None, :]
        columns = self._tape.compute_jacobian(np.where(ties.any(axis=2), self._parameters, -1))
        context, xp = self._tape.context, self._tape.context.xp
        return context.to_device(ties.mT) @ xp.where(xp.isfinite(columns), columns, 0.0)  # 0**b gives 0*log(0)

    def linearize(self, constants: Floats) -> tuple[NormalEquations, Floats]:
        """Return the normal equations and the mean losses at `constants`."""
        predictions = self.compute_values(constants)
        return self._build_normal_equations(predictions, True), self._objective.compute_mean_losses(predictions)

    @np.errstate(all="ignore")
    def fit_constants(self, starts: Floats, iterations: int, tolerance: float) -> tuple[Floats, Floats]:
        """Return the constants that `starts` converge to within their bounds, and their mean losses.

        The iteration stops once no loss can decrease by the fraction `tolerance`.
        """
        constants, losses = self._solve_linear_constants(starts)
        damping = np.full(len(starts), _INITIAL_DAMPING)
        for _ in range(iterations):
            is_damped = ~self._is_linear if self._objective.is_quadratic else True
            step, decreases = self._compute_step(constants, True, damping[:, None] * is_damped)
            if not ((decreases > tolerance * np.abs(losses)) & (damping < _MAX_DAMPING)).any():
                break
            trials, trial_losses = self._solve_linear_constants(constants + step)
            is_accepted = trial_losses < losses
            constants, losses = np.where(is_accepted[:, None], trials, constants), np.minimum(trial_losses, losses)
            damping = np.where(is_accepted, damping / _DAMPING_FACTOR, np.maximum(damping * _DAMPING_FACTOR, 1e-6))
        return constants, losses

    def _solve_linear_constants(self, constants: Floats) -> tuple[Floats, Floats]:
        """Clip `constants` to their bounds, solve for the linear ones under squared error, and add the mean losses."""
        constants = np.clip(constants, *self._bounds)
        if self._objective.is_quadratic:
            constants = np.where(self._is_linear, 0.0, constants)
            constants = np.clip(constants + self._compute_step(constants, self._is_linear, 0.0)[0], *self._bounds)
        return constants, self._objective.compute_mean_losses(self.compute_values(constants))

    def _build_normal_equations(self, predictions: Array, is_free: Mask | bool) -> NormalEquations:
        """`predictions` is the result of the last `compute_values`."""
        has_offset = np.zeros(predictions.shape[0], bool)
        return self._objective.build_normal_equations(self.compute_jacobian(is_free), predictions, has_offset)

    def _compute_step(self, constants: Floats, is_free: Mask | bool, damping: Floats | float) -> tuple[Floats, Floats]:
        """Return the damped Gauss-Newton step of the constants `is_free`, and the decrease that it predicts."""
        equations = self._build_normal_equations(self.compute_values(constants), is_free)
        step = np.nan_to_num(equations.solve(damping)[0])
        return step, np.vecdot(step, equations.negative_gradient)
