"""Multiple shooting with one segment for each step of a mesh.

The unknowns are the parameters and the states at every node. Gauss-Newton minimizes the weighted squares of the sample
residuals and of the defects of the segments. It eliminates the states by a banded Cholesky factorization, in time
linear in the node count, which stays well conditioned on chaotic and unstable orbits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from vgp.arrays import Floats, Ints
from vgp.evaluation import Backend
from vgp.evaluation.segments import SegmentIntegrator, Segments
from vgp.tasks.dynamics.mesh import Mesh, interpolate_states
from vgp.tasks.dynamics.system import ParametricSystem
from vgp.tasks.dynamics.weighting import estimate_noise

# An unobserved state is damped toward its current value, with this multiple of the standard deviation of a sample.
_UNOBSERVED_STD_FACTOR = 100
_RANK_TOLERANCE = 1e-9
_STEP_FRACTIONS = 1.0, 0.4, 0.1, 0.02
_MAX_SUBDIVISIONS = 8  # of one step in one refinement
_MAX_REFINEMENT_INCREASE = 1e3  # the factor on the objective
_LOCAL_ERROR_TOLERANCE = 0.01  # relative to the standard deviation of the noise


@dataclass(frozen=True, eq=False)
class ShootingProblem:
    """A mesh with the weights of its residuals.

    Attributes
    ----------
    mesh : Mesh
    stds : ndarray of shape (node_count, state_count)
        The standard deviation of the noise of a sample at each node.
    memory : float
        The number of samples over which continuity is enforced. The defects of one sampling interval have the standard
        deviation of the noise divided by `memory`.
    backend : Backend
        Integrates the segments.
    is_cubic : bool
        As in `SegmentIntegrator`. It may be False only to find a start, as term columns and refinement assume order 4.
    """

    mesh: Mesh
    stds: Floats
    memory: float
    backend: Backend
    is_cubic: bool = True

    @cached_property
    def state_stds(self) -> Floats:
        """`stds`, enlarged where no sample constrains the state."""
        return np.where(self.mesh.is_observed, 1, _UNOBSERVED_STD_FACTOR) * self.stds

    @cached_property
    def defect_stds(self) -> Floats:
        """The standard deviation of each defect, of shape (node_count - 1, state_count)."""
        steps = self.mesh.steps
        factors = np.where(steps > 0, np.sqrt(steps / self.mesh.sampling_interval / 2) / self.memory, 1)
        stds: Floats = factors[:, None] * np.hypot(self.stds[:-1], self.stds[1:])
        return stds

    @cached_property
    def integrator(self) -> SegmentIntegrator:
        """The integrator for the steps of `mesh`."""
        return SegmentIntegrator(self.backend, self.mesh.steps, self.mesh.controls, self.is_cubic)

    def linearize_systems(self, systems: Sequence[ParametricSystem], states: Sequence[Floats]) -> list[Linearization]:
        """Linearize each of `systems` at its entry of `states`. They are integrated as one batch."""
        trees, parameters = [system.trees for system in systems], [system.parameters for system in systems]
        segments = self.integrator.integrate_systems(trees, parameters, states) if systems else []
        return [Linearization(self, *point) for point in zip(systems, states, segments, strict=True)]

    def linearize_system(self, system: ParametricSystem, states: Floats) -> Linearization:
        """Linearize `system` at `states`."""
        return self.linearize_systems([system], [states])[0]


class Linearization:
    """The Gauss-Newton model of `problem` at the parameters of `system` and at `states`, with the states eliminated.

    Attributes
    ----------
    errors : ndarray of shape (node_count, state_count)
        The samples minus the states, in standard deviations of the noise; 0 where there is no sample.
    objective, reduced_objective : float
        The weighted sum of squares at this point, and as predicted after the best change of the states alone. They are
        infinite if the system is undefined here, and the attributes below then do not exist.
    residuals : ndarray of shape (step_count * state_count,)
        After a change `delta` of the parameters and the best change of the states, the objective is approximately
        ``|residuals + columns @ delta|**2``.
    columns : ndarray of shape (step_count * state_count, parameter_count)
    """

    def __init__(self, problem: ShootingProblem, system: ParametricSystem, states: Floats, segments: Segments) -> None:
        self.problem, self.system, self.states, self.segments = problem, system, states, segments
        self.errors = np.where(problem.mesh.is_observed, problem.mesh.samples - states, 0) / problem.stds
        self.objective = self.reduced_objective = np.inf
        defects, defect_stds = segments.defects / problem.defect_stds, problem.defect_stds[..., None]
        if not np.isfinite(objective := float(np.square(self.errors).sum() + np.square(defects).sum())):
            return
        self._by_start = segments.by_start * (problem.state_stds[:-1, None] / defect_stds)
        self._by_end = segments.by_end * (problem.state_stds[1:, None] / defect_stds)
        self._factor, status = scipy.linalg.lapack.dpbtrf(self._build_covariance_bands(), lower=True)
        if status:
            return
        defects += np.matvec(self._by_start, self.errors[:-1]) + np.matvec(self._by_end, self.errors[1:])
        whitened = self._whiten(np.concatenate((defects[..., None], segments.by_parameters / defect_stds), axis=2))
        self.residuals, self.columns = whitened[:, 0], whitened[:, 1:]
        if np.isfinite(whitened).all():
            self.objective, self.reduced_objective = objective, float(self.residuals @ self.residuals)

    @cached_property
    def column_norms(self) -> Floats:
        """The norm of each of `columns`, which is positive and does not overflow."""
        scales = np.abs(self.columns).max(axis=0) + 1e-300
        norms: Floats = scales * np.maximum(np.linalg.norm(self.columns / scales, axis=0), 1)
        return norms

    @cached_property
    def parameter_step(self) -> Floats:
        """The Gauss-Newton step of the parameters, within their bounds."""
        columns, system = self.columns / self.column_norms, self.system
        step: Floats = np.linalg.lstsq(columns, -self.residuals, _RANK_TOLERANCE)[0]
        if system.leading_bounds:
            lower, upper = (system.bounds - system.parameters) * self.column_norms
            if ((step < lower) | (step > upper)).any():
                step = scipy.optimize.lsq_linear(columns, -self.residuals, (lower, upper), "bvls").x
        return step / self.column_norms

    @cached_property
    def predicted_objective(self) -> float:
        """The objective that the linear model predicts after `parameter_step`."""
        return float(np.square(self.residuals + self.columns @ self.parameter_step).sum())

    @cached_property
    def log_determinant(self) -> float:
        """The term that integrating over the states adds to -2 log likelihood. It grows with an orbit's instability."""
        is_step = self.problem.mesh.steps > 0
        return float(2 * (np.log(self._factor[0]).sum() - np.linalg.slogdet(self.segments.by_end[is_step])[1].sum()))

    def build_term_table(self) -> Floats:
        """Return the variables at the starts, then the ends, then the midpoints of the steps."""
        states = np.array((self.states[:-1], self.states[1:], self.segments.midpoints))
        return np.concatenate((states, self.problem.mesh.controls), axis=2).reshape(3 * states.shape[1], -1)

    def compute_term_columns(self, values: Floats, state: int) -> Floats:
        """Return the `columns` that the coefficients of further terms in the equation of `state` would have.

        `values` has shape (term_count, row_count), and holds the terms on the rows of `build_term_table`.
        """
        (start, end, middle), steps = np.split(values.T, 3), self.problem.mesh.steps[:, None]
        raw = (
            -(steps * self.segments.midpoint_jacobians[:, :, state])[..., None] * (steps / 12 * (start - end))[:, None]
        )
        raw[:, state] -= steps / 6 * (start + end + 4 * middle)
        return self._whiten(raw / self.problem.defect_stds[..., None])

    def compute_step(self, fraction: float = 1.0) -> tuple[ParametricSystem, Floats]:
        """Return the system and the states after this `fraction` of the Gauss-Newton step."""
        residuals = self.residuals + self.columns @ self.parameter_step
        multipliers = scipy.linalg.lapack.dtbtrs(self._factor, residuals, "L", "T")[0].reshape(len(self._by_end), -1)
        change = self.errors.copy()
        change[:-1] -= np.vecmat(multipliers, self._by_start)
        change[1:] -= np.vecmat(multipliers, self._by_end)
        parameters = (self.system.parameters + fraction * self.parameter_step).clip(*self.system.bounds)
        return replace(self.system, parameters=parameters), self.states + fraction * self.problem.state_stds * change

    def refine_mesh(self, max_nodes: int, tolerance: float = _LOCAL_ERROR_TOLERANCE) -> Linearization:
        """Subdivide the steps whose local error exceeds `tolerance` times the noise and refit, or return `self`."""
        steps = self.problem.mesh.steps
        halved, parents = self._subdivide_mesh(np.where(steps > 0, 2, 1))
        firsts = np.searchsorted(parents, np.arange(len(steps)))
        first, second = halved.segments.defects[firsts], halved.segments.defects[firsts + (steps > 0)]
        # The sum of the halves' defects is the error of the quadrature, and their difference that of the midpoint.
        coupling = steps[:, None, None] / 3 * self.segments.midpoint_jacobians
        errors = first + second - self.segments.defects + np.matvec(coupling, first - second)
        ratios = np.nan_to_num(np.abs(errors) / self.problem.stds[1:], nan=np.inf).max(axis=1) / tolerance
        counts = np.clip(np.ceil(ratios**0.25), 1, _MAX_SUBDIVISIONS)
        if counts.sum() > max_nodes:
            counts = 1 + np.floor((counts - 1) * max(0, max_nodes - len(counts)) / max(1, counts.sum() - len(counts)))
        if counts.max() == 1:
            return self
        refined = minimize_objective(self._subdivide_mesh(counts.astype(np.intp))[0])
        # The refit fails if the interpolated states of a stiff system are far off.
        return refined if refined.objective < _MAX_REFINEMENT_INCREASE * self.objective else self

    def _subdivide_mesh(self, counts: Ints) -> tuple[Linearization, Ints]:
        problem, slopes = self.problem, (self.segments.start_slopes, self.segments.end_slopes)
        mesh, parents, fractions = problem.mesh.subdivide(counts)
        states = interpolate_states(problem.mesh.steps, self.states, *slopes, parents, fractions)
        subdivided = replace(problem, mesh=mesh, stds=problem.stds[np.append(parents, -1)])
        return subdivided.linearize_system(self.system, states), parents

    def _build_covariance_bands(self) -> Floats:
        """Return the block tridiagonal covariance of the scaled defects, in LAPACK's lower band storage."""
        start, end, (step_count, state_count) = self._by_start, self._by_end, self.segments.defects.shape
        blocks = np.zeros((step_count, 3 * state_count, state_count))
        jacobians = np.concatenate((start, end), axis=2)
        # On a transposed view, NumPy calls syrk, which is slow for small blocks.
        blocks[:, :state_count] = jacobians @ jacobians.mT.copy()
        blocks[:-1, state_count : 2 * state_count] = start[1:] @ end[:-1].mT.copy()
        columns = np.arange(state_count)[:, None]
        bands = blocks[:, columns + np.arange(2 * state_count), columns]
        bands[:, :, 0] += 1
        return bands.reshape(step_count * state_count, -1).T

    def _whiten(self, raw: Floats) -> Floats:
        whitened: Floats = scipy.linalg.lapack.dtbtrs(self._factor, raw.reshape(-1, raw.shape[2]), "L")[0]
        return whitened


def minimize_objectives(
    starts: Sequence[Linearization], max_iterations: int = 15, tolerance: float = 0.1, cutoffs: Floats | float = np.inf
) -> list[Linearization]:
    """Run damped Gauss-Newton from all `starts` in lockstep, and return for each the iterate of lowest objective.

    Parameters
    ----------
    starts : sequence of Linearization
        Points of one problem.
    max_iterations : int
    tolerance : float
        A fit stops when its predicted decrease is below this multiple of the objective per observation.
    cutoffs : ndarray of shape (start_count,) or float
        A fit stops if, after the second iteration, its predicted objective is above its cutoff.
    """
    best, points, cutoffs = list(starts), list(starts), np.broadcast_to(cutoffs, len(starts))
    iterations, rejections = [0] * len(starts), [0] * len(starts)

    def is_active(index: int) -> bool:
        point = points[index]
        if (
            point.objective == np.inf
            or iterations[index] == max_iterations
            or rejections[index] == len(_STEP_FRACTIONS)
        ):
            return False
        predicted = point.predicted_objective
        min_decrease = tolerance * max(predicted / point.problem.mesh.observation_count, 1e-3)
        return point.objective - predicted > min_decrease and (iterations[index] < 2 or predicted <= cutoffs[index])

    while active := list(filter(is_active, range(len(starts)))):
        steps = (points[index].compute_step(_STEP_FRACTIONS[rejections[index]]) for index in active)
        for index, trial in zip(active, starts[0].problem.linearize_systems(*zip(*steps, strict=True)), strict=True):
            # A good step can raise the heavily weighted defects at second order, which the next step removes.
            if trial.objective < points[index].objective or trial.reduced_objective < points[index].reduced_objective:
                points[index], iterations[index], rejections[index] = trial, iterations[index] + 1, 0
                best[index] = min(best[index], trial, key=lambda point: point.objective)
            else:
                rejections[index] += 1
    return best


def minimize_objective(start: Linearization, max_iterations: int = 15, tolerance: float = 0.1) -> Linearization:
    """Run `minimize_objectives` from one point."""
    return minimize_objectives([start], max_iterations, tolerance)[0]


def adapt_problem(point: Linearization, min_stds: Floats, memory: float, max_nodes: int) -> Linearization:
    """Alternately refine the mesh, re-estimate the noise and refit, with this `memory`. Keep the last valid point."""
    for _ in range(2 if np.isfinite(point.objective) else 0):
        point = point.refine_mesh(max_nodes)
        mesh, stds = estimate_noise(point.problem.mesh, point.states, min_stds)
        problem = replace(point.problem, mesh=mesh, stds=stds, memory=memory)
        refitted = minimize_objective(problem.linearize_system(point.system, point.states))
        point = refitted if np.isfinite(refitted.objective) else point
    return point
