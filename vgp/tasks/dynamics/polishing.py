"""The last steps of a fit: rounding the constants of the selected system, and fitting the alternatives to it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from vgp.arrays import Floats
from vgp.evaluation import Backend
from vgp.expressions import Expression
from vgp.expressions.postfix import Tree
from vgp.optimization.rounding import is_round_number, rank_roundings
from vgp.search.description_length import NATS_PER_NODE
from vgp.tasks.dynamics.candidates import Equation
from vgp.tasks.dynamics.mesh import Mesh
from vgp.tasks.dynamics.model import build_equation_model
from vgp.tasks.dynamics.selection import Candidate, SystemSelector
from vgp.tasks.dynamics.shooting import (
    Linearization,
    ShootingProblem,
    adapt_problem,
    minimize_objective,
    minimize_objectives,
)
from vgp.tasks.dynamics.system import ParametricSystem
from vgp.tasks.dynamics.uncertainty import compute_covariance_factor
from vgp.tasks.dynamics.weighting import compute_min_stds, estimate_noise
from vgp.tasks.metrics import compute_rms
from vgp.tasks.regression import RegressionModel

_MEMORIES = 5.0, 200.0
_EXACT_MEMORY = 3000.0  # it makes the defects negligible, and is used if that increases the objective by less than...
_MAX_EXACT_INCREASE = 1.2  # ...this factor. Otherwise the system cannot follow the samples over a whole window.
_MAX_ITERATIONS, _TOLERANCE = 30, 1e-3
_NODES_PER_SAMPLE, _MIN_NODE_LIMIT = 3, 4000
_BIAS_TOLERANCE, _MAX_LOCAL_ERROR = 0.3, 0.003  # both relative to the noise
_MAX_ROUNDING_TRIALS = 3  # consecutive failures
# A constant is rounded to a short decimal, or to a number such as 8/3 or 2/π, only below this relative standard error.
_MAX_DECIMAL_ERROR, _MAX_FRACTION_ERROR = 0.05, 0.001
_DIGIT_TOLERANCE = 0.03  # of the standard error that a constant has if the others are fixed
_MIN_DIGITS, _MAX_DIGITS = 4, 15


def fit_on_mesh(system: ParametricSystem, mesh: Mesh, states: Floats, backend: Backend) -> Linearization:
    """Fit the parameters of `system`, the states and the noise on a new `mesh`, from its smoothed `states`."""
    min_stds = compute_min_stds(states)
    problem = ShootingProblem(*estimate_noise(mesh, states, min_stds), _MEMORIES[0], backend)
    point = minimize_objective(problem.linearize_system(system, states))
    for memory in _MEMORIES:
        point = adapt_problem(point, min_stds, memory, _get_node_limit(states))
    return point


def _get_node_limit(states: Floats) -> int:
    return _MIN_NODE_LIMIT + _NODES_PER_SAMPLE * len(states)


def tighten_fit(point: Linearization) -> Linearization:
    """Converge from `point` to the least-squares solution without defects, if the system has one near the samples."""
    # Local errors accumulate along a window, and the standard error of a rate falls with its length to the power 1.5.
    mesh = point.problem.mesh
    tolerance = _BIAS_TOLERANCE / (mesh.steps.sum() / mesh.sampling_interval / mesh.window_count) ** 1.5
    point = point.refine_mesh(_get_node_limit(point.states), min(tolerance, _MAX_LOCAL_ERROR))
    start = replace(point.problem, memory=_EXACT_MEMORY).linearize_system(point.system, point.states)
    exact = minimize_objective(start, _MAX_ITERATIONS, _TOLERANCE)
    if exact.objective <= _MAX_EXACT_INCREASE * point.objective:
        return exact
    return minimize_objective(point, _MAX_ITERATIONS, _TOLERANCE)


def round_to_simple_numbers(point: Linearization, first_index: int) -> Linearization:
    """Greedily fix the parameters from `first_index` on that do not differ significantly from ±1 or a round number."""
    while True:
        _, errors, degrees_of_freedom = compute_covariance_factor(point)
        constants, errors = point.system.parameters[first_index:], errors[first_index:]
        roundings = [
            (index, value, bonus_nats)
            for index, value, bonus_nats in rank_roundings(constants, errors, NATS_PER_NODE)
            if errors[index] < abs(value) * (_MAX_DECIMAL_ERROR if value == round(value, 2) else _MAX_FRACTION_ERROR)
        ]
        for index, value, bonus_nats in roundings[:_MAX_ROUNDING_TRIALS]:
            system = point.system.fix_parameters({first_index + index: value})
            trial = minimize_objective(point.problem.linearize_system(system, point.states), tolerance=_TOLERANCE)
            saved_nats = bonus_nats + 2 * NATS_PER_NODE * (abs(value) == 1)
            if degrees_of_freedom / 2 * np.log(trial.objective / point.objective) < saved_nats:
                point = trial
                break
        else:
            return point


def parameterize_literals(system: ParametricSystem, trees: dict[int, Tree], shared_count: int) -> ParametricSystem:
    """Return `system` with `trees` for those states, and a parameter for each of their constants that is not round."""
    pairs = [
        (trees[state], [i for i, node in enumerate(trees[state]) if _is_fitted_constant(node)])
        if state in trees
        else (tree, [])
        for state, tree in enumerate(system.trees)
    ]
    return ParametricSystem.from_trees(pairs, system.variable_count, system.parameters[:shared_count])


def _is_fitted_constant(node: object) -> bool:
    return isinstance(node, float) and not is_round_number(np.array([node]))[0]


def round_to_significant_digits(point: Linearization, first_index: int = 0) -> ParametricSystem:
    """Return the system of `point` with its parameters from `first_index` on rounded to the digits that matter."""
    noise_scale = np.sqrt(point.objective / point.problem.mesh.degrees_of_freedom)
    tolerances = _DIGIT_TOLERANCE * noise_scale / point.column_norms
    parameters = point.system.parameters.copy()
    digit_counts = np.clip(np.nan_to_num(np.log10(np.abs(parameters) / tolerances)) + 2, _MIN_DIGITS, _MAX_DIGITS)
    for index in range(first_index, len(parameters)):
        parameters[index] = float(f"{parameters[index]:.{int(digit_counts[index])}g}")
    return replace(point.system, parameters=parameters)


def build_front(
    selector: SystemSelector,
    selected: Candidate,
    trees: Sequence[Tree],
    state: int,
    names: tuple[str, ...],
    write_tree: Callable[[Tree], Tree | None],
) -> RegressionModel:
    """Fit the best proposals for the equation of `state`, with the other `trees` fixed, and keep the Pareto front.

    Parameters
    ----------
    selector : SystemSelector
    selected : Candidate
    trees : sequence of Tree
        The final form of each equation of `selected`.
    state : int
    names : tuple of str
    write_tree : callable
        Returns the printed form of a sum of terms, or None if it is not acceptable.

    Returns
    -------
    RegressionModel
        Its losses are the weighted mean squared errors of the simulation, scaled to the unit of `state`.
    """
    problem, current = selected.point.problem, selected.equations[state]
    entries = [(trees[state], selected.point.objective, selected.length)]
    best_by_count = dict[int, Equation]()
    if current and not selector.deadline.expired:
        for _, equation in selector.propose_equations(selected, state):
            best_by_count.setdefault(len(equation.terms), equation)
    alternatives = [each for each in best_by_count.values() if current and each.structure != current.structure]
    systems = [
        ParametricSystem.from_trees(
            (equation.build_tree() if index == state else (tree, []) for index, tree in enumerate(trees)), len(names)
        )
        for equation in alternatives
    ]
    points = minimize_objectives(problem.linearize_systems(systems, [selected.point.states] * len(systems)))
    for equation, point in zip(alternatives, points, strict=True):
        is_defined = np.isfinite(point.objective)
        if is_defined and (tree := write_tree(round_to_significant_digits(point).build_trees()[state])):
            equations = (*selected.equations[:state], equation, *selected.equations[state + 1 :])
            entries.append((tree, point.objective, selector.compute_length(equations, point)))
    # The selected formula stays on the front and has the shortest description, even if a rival was rejected.
    size, objective = len(trees[state]), selected.point.objective
    other_entries = [entry for entry in entries[1:] if (len(entry[0]) - size) * (entry[1] - objective) < 0]
    front = list[tuple[Tree, float, float]]()
    for entry in sorted([entries[0], *other_entries], key=lambda entry: (len(entry[0]), entry[1])):
        if entry is entries[0] or (entry[2] > selected.length and not (front and front[-1][1] <= entry[1])):
            front.append(entry)
    objectives, lengths = np.array([entry[1:] for entry in front]).T
    errors = compute_rms(problem.stds[:, state]) * np.sqrt(objectives / problem.mesh.observation_count)
    formulas = [Expression(tree, names) for tree, _, _ in front]
    return build_equation_model(formulas, errors, 2 * lengths / problem.mesh.degrees_of_freedom)
