"""Batched Levenberg-Marquardt, with variable projection for the linear coefficients."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vgp.arrays import Array, Floats, Ints, Mask
from vgp.evaluation import Evaluator, Objective
from vgp.evaluation.cuda.evaluator import CudaEvaluator
from vgp.expressions import Store
from vgp.operators.losses import mse
from vgp.optimization.least_squares import RIDGE, DeviceObjective, NormalEquations, build_curvature_function
from vgp.optimization.leave_one_out import estimate_loo_ratio
from vgp.optimization.tuner import Tuner


class DampingSchedule(NamedTuple):
    initial: float = 1e-4
    divisor: float = 20  # after an accepted step
    multiplier: float = 30  # after a rejected step
    minimum: float = 1e-9  # after a rejected step
    maximum: float = 1e6  # at which a model counts as converged


DAMPING = DampingSchedule()


class AdditiveModelBatch(NamedTuple):
    """A batch of models `offset + sum(coefficient * term)`."""

    terms: Ints  # (models, terms), padded with NULL_NODE
    coefficients: Floats
    offsets: Floats  # (models,)
    has_offset: Mask


@dataclass
class LevenbergMarquardt(Tuner):
    iterations: int = 10

    def tune(
        self, rng: np.random.Generator, evaluator: Evaluator, objective: Objective, store: Store, roots: Ints
    ) -> tuple[Ints, Floats]:
        roots, means = fit_trees(evaluator, objective, store, roots, self.iterations)
        return roots, objective.loss.transform_mean(means)


def fit_trees(
    evaluator: Evaluator,
    objective: Objective,
    store: Store,
    roots: Ints,
    iterations: int,
    trainable_only: bool = False,
    tolerance: float = 1e-9,
) -> tuple[Ints, Floats]:
    """Optimize the constants of whole trees, and return the roots and the mean losses.

    With `trainable_only`, a constant without the store's `is_trainable` flag is held fixed.
    """
    if not len(roots):
        return roots, np.empty(0)
    if isinstance(evaluator, CudaEvaluator) and not trainable_only:
        tape = evaluator.build_tape(store, roots)
        curvature = build_curvature_function(objective.loss, evaluator.context.precision)
        options = *DAMPING, RIDGE, tolerance, _estimate_rounding_loss(objective), iterations
        constants, losses = tape.fit_constants(objective, curvature, options)
        return tape.build_roots(constants), losses
    fitted, losses = TreeSolver(evaluator, objective, store, roots, trainable_only).run(iterations, tolerance)
    return fitted.terms[:, 0], losses


class Iterate(NamedTuple):
    constants: Floats  # (models, parameters)
    coefficients: Floats
    offsets: Floats
    losses: Floats


class VariableProjectionSolver:
    """Optimizes the constants inside the terms, and solves for the coefficients at each step."""

    def __init__(
        self,
        evaluator: Evaluator,
        objective: Objective,
        store: Store,
        models: AdditiveModelBatch,
        trainable_only: bool = False,
        solves_coefficients: bool = True,
    ) -> None:
        self.context, self.models, self.solves_coefficients = evaluator.context, models, solves_coefficients
        self.device_objective = DeviceObjective(self.context, objective)
        self.tape = evaluator.build_tape(store, models.terms.ravel())
        free = np.flatnonzero(self.tape.is_trainable | (not trainable_only))
        model_indices = self.tape.tree_indices[free] // models.terms.shape[1]
        columns_in_model = np.arange(len(free)) - np.searchsorted(model_indices, model_indices)
        # Indices into the tape's constants, padded with -1.
        self.parameters = np.full((len(models.terms), columns_in_model.max(initial=-1) + 1), -1)
        self.parameters[model_indices, columns_in_model] = free
        self.constants: Floats = np.append(self.tape.constants, 0.0)[self.parameters]
        self._rounding_loss = _estimate_rounding_loss(objective)

    @np.errstate(all="ignore")
    def run(self, iterations: int, tolerance: float = 1e-4) -> tuple[AdditiveModelBatch, Floats]:
        """Return the fitted models and their mean losses. Stop once no relative decrease can exceed `tolerance`."""
        (model_count, constant_count), is_quadratic = self.constants.shape, self.device_objective.is_quadratic
        iterate, terms, predictions = self._evaluate_current_point()
        damping, is_accepted = np.full(model_count, DAMPING.initial), np.ones(model_count, bool)
        linear_count = self.models.terms.shape[1] * self.solves_coefficients
        is_damped = np.arange(linear_count + constant_count) >= linear_count * is_quadratic
        is_solved = not self.constants.size and (is_quadratic or not linear_count)
        equations = None
        for _ in range(0 if is_solved else iterations):
            self.context.poll()
            if is_accepted.any():  # after a rejected step, a model's previous equations are still valid
                updated = self._build_normal_equations(iterate, terms, predictions)
                equations = NormalEquations(*_select_by_model(is_accepted, updated, equations or updated))
            assert equations is not None
            step, offset_step = equations.solve(damping[:, None] * is_damped)
            predicted_decrease = (step * equations.negative_gradient).sum(axis=1)
            can_improve = predicted_decrease > tolerance * np.abs(iterate.losses) + self._rounding_loss
            if not (can_improve & (damping < DAMPING.maximum)).any():
                break
            coefficients = iterate.coefficients + step[:, :linear_count] if linear_count else iterate.coefficients
            constants, offsets = iterate.constants + step[:, linear_count:], iterate.offsets + offset_step
            trial, terms, predictions = self._evaluate_point(constants, coefficients, offsets)
            is_accepted = trial.losses < iterate.losses
            iterate = Iterate(*_select_by_model(is_accepted, trial, iterate))
            increased_damping = np.maximum(damping * DAMPING.multiplier, DAMPING.minimum)
            damping = np.where(is_accepted, damping / DAMPING.divisor, increased_damping)
        roots = self.build_roots(iterate.constants).reshape(self.models.terms.shape)
        self.constants = iterate.constants
        self.models = AdditiveModelBatch(roots, iterate.coefficients, iterate.offsets, self.models.has_offset)
        return self.models, iterate.losses

    def build_roots(self, constants: Floats, is_fixed: Mask | None = None) -> Ints:
        """Add the terms with these free constants to the store, and return their roots.

        A constant is flagged as trainable if it was before or its value has changed, unless it is in the mask
        `is_fixed`, which has the shape of `constants`.
        """
        values = self._expand_constants(constants)
        is_trainable = self.tape.is_trainable | (values != self.tape.constants)
        if is_fixed is not None:
            is_trainable[self.parameters[is_fixed]] = False
        return self.tape.build_roots(values, is_trainable)

    def _evaluate_current_point(self) -> tuple[Iterate, Array, Array]:
        return self._evaluate_point(self.constants, self.models.coefficients, self.models.offsets)

    def _expand_constants(self, free: Floats) -> Floats:
        constants = np.append(self.tape.constants, 0.0)
        constants[self.parameters] = free
        return constants[:-1]

    def _evaluate_point(self, constants: Floats, coefficients: Floats, offsets: Floats) -> tuple[Iterate, Array, Array]:
        """Return the iterate at these constants, the values of its terms, and its predictions."""
        context, objective = self.context, self.device_objective
        terms, initial_predictions = self._compute_predictions(constants, coefficients, offsets)
        if not self.solves_coefficients:
            losses = objective.compute_mean_losses(initial_predictions)
            return Iterate(constants, coefficients, offsets, losses), terms, initial_predictions
        step, offset_step = objective.build_normal_equations(terms, initial_predictions, self.models.has_offset).solve()
        solution = coefficients + step, offsets + offset_step
        predictions = self._sum_terms(terms, *solution)
        iterate = Iterate(constants, *solution, objective.compute_mean_losses(predictions))
        if objective.is_quadratic:
            return iterate, terms, predictions
        initial = Iterate(constants, coefficients, offsets, objective.compute_mean_losses(initial_predictions))
        is_improved = iterate.losses < initial.losses  # a Newton step can overshoot
        predictions = context.xp.where(context.backend.asarray(is_improved[:, None]), predictions, initial_predictions)
        return Iterate(*_select_by_model(is_improved, iterate, initial)), terms, predictions

    def _compute_predictions(self, constants: Floats, coefficients: Floats, offsets: Floats) -> tuple[Array, Array]:
        """Return the values of the terms, or None if the coefficients are not solved for, and the predictions."""
        values = self.tape.compute_values(self._expand_constants(constants))
        if not self.solves_coefficients:
            return None, values
        terms = self.context.xp.reshape(values, (*coefficients.shape, values.shape[1]))
        return terms, self._sum_terms(terms, coefficients, offsets)

    def _sum_terms(self, terms: Array, coefficients: Floats, offsets: Floats) -> Array:
        to_device = self.context.to_device
        return (to_device(coefficients[:, None, :]) @ terms)[:, 0, :] + to_device(offsets[:, None])

    @property
    def parameter_counts(self) -> Ints:
        """The number of fitted parameters of each model."""
        linear_count = np.count_nonzero(self.models.terms, axis=1) * self.solves_coefficients + self.models.has_offset
        counts: Ints = linear_count + np.count_nonzero(self.parameters >= 0, axis=1)
        return counts

    @np.errstate(all="ignore")
    def estimate_loo_ratios(self) -> Floats:
        """Evaluate `estimate_loo_ratio` at the current constants."""
        terms, predictions = self._compute_predictions(self.constants, self.models.coefficients, self.models.offsets)
        jacobian = self._compute_jacobian(self.models.coefficients, terms)
        return estimate_loo_ratio(self.device_objective, jacobian, predictions, self.models.has_offset)

    def _build_normal_equations(self, iterate: Iterate, terms: Array, predictions: Array) -> NormalEquations:
        jacobian = self._compute_jacobian(iterate.coefficients, terms)
        return self.device_objective.build_normal_equations(jacobian, predictions, self.models.has_offset)

    def _compute_jacobian(self, coefficients: Floats, terms: Array) -> Array:
        """Return the predictions' derivatives by the coefficients, if they are solved for, and by the constants."""
        columns = self.tape.compute_jacobian(self.parameters)
        if not self.solves_coefficients:
            return columns
        term_indices = np.append(self.tape.tree_indices, 0)[self.parameters]
        columns *= self.context.to_device(coefficients.ravel()[term_indices][..., None])
        return self.context.xp.concat((terms, columns), axis=1)


class TreeSolver(VariableProjectionSolver):
    """Whole trees, whose free `constants` are (trees, parameters), padded where `parameters` is -1."""

    def __init__(
        self, evaluator: Evaluator, objective: Objective, store: Store, roots: Ints, trainable_only: bool
    ) -> None:
        count = len(roots)
        trees = AdditiveModelBatch(roots[:, None], np.ones((count, 1)), np.zeros(count), np.zeros(count, bool))
        super().__init__(evaluator, objective, store, trees, trainable_only, solves_coefficients=False)

    def compute_hessians(self) -> Floats:
        """Return each tree's Gauss-Newton approximation of the Hessian of its mean loss by its free constants."""
        return self._build_normal_equations(*self._evaluate_current_point()).gram


def _estimate_rounding_loss(objective: Objective) -> float:
    """Return the squared error that float64 rounding of the target explains, or 0 under any other loss."""
    if objective.loss.function is not mse.function:
        return 0.0
    squares = np.square(objective.target, dtype=np.float64)
    # Uniform weights are on the host, even if the target is on a device.
    return 1e-30 * float(squares.sum() / len(squares) if objective.is_uniform else squares @ objective.weights)


def _select_by_model(condition: Mask, new: tuple[Floats, ...], old: tuple[Floats, ...]) -> list[Floats]:
    return [np.where(condition, a.T, b.T).T for a, b in zip(new, old, strict=True)]
