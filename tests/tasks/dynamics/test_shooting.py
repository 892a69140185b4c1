import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import approx_fprime

from vgp import Expression
from vgp.evaluation import get_backend
from vgp.tasks.dynamics import Trajectory
from vgp.tasks.dynamics.mesh import build_mesh
from vgp.tasks.dynamics.shooting import ShootingProblem, minimize_objective, minimize_objectives
from vgp.tasks.dynamics.system import ParametricSystem

NO_CONTROLS, BACKEND = np.zeros(0, bool), get_backend("numpy")


def build_system(texts, variables, **parameters):
    trees = tuple(Expression.parse(text, [*variables, *parameters]).nodes for text in texts)
    return ParametricSystem(trees, len(variables), np.array(list(parameters.values()), float))


def test_step_equals_dense_gauss_newton_with_several_windows():
    rng, system = np.random.default_rng(0), build_system(["y", "-a*sin(x) - b*y"], "xy", a=2.0, b=0.3)
    runs = [Trajectory(np.sort(rng.uniform(0, 3, 35)), rng.normal(size=(35, 2))) for _ in range(2)]
    mesh, states = build_mesh(runs, 2, NO_CONTROLS, 1000)
    problem = ShootingProblem(mesh, rng.uniform(0.5, 2, states.shape), 3.0, BACKEND)

    def compute_residuals(unknowns):
        trial_states = unknowns[2:].reshape(states.shape)
        defects = problem.integrator.integrate_systems([system.trees], [unknowns[:2]], [trial_states])[0].defects
        errors = np.where(mesh.is_observed, mesh.samples, states) - trial_states
        return np.append(errors / problem.state_stds, defects / problem.defect_stds)

    start = np.append(system.parameters, states)
    expected = start - np.linalg.lstsq(approx_fprime(start, compute_residuals), compute_residuals(start))[0]
    stepped, stepped_states = problem.linearize_system(system, states).compute_step()
    np.testing.assert_allclose(np.append(stepped.parameters, stepped_states), expected, atol=1e-4)


def test_term_columns_equal_the_columns_of_zero_coefficients():
    t = np.linspace(0, 3, 70)
    mesh, states = build_mesh([Trajectory(t, np.column_stack((np.sin(t), np.cos(t))))], 2, NO_CONTROLS, 1000)
    system = build_system(["y*x", "-x + c*x*y**2"], "xy", c=0.0)
    point = ShootingProblem(mesh, np.ones_like(states), 10.0, BACKEND).linearize_system(system, states)
    x, y = point.build_term_table().T
    np.testing.assert_allclose(point.compute_term_columns((x * y**2)[None], 1), point.columns, atol=1e-12)


def test_fits_in_lockstep_equal_separate_fits():
    t = np.linspace(0, 3, 70)
    samples = np.exp(-t)[:, None] + np.random.default_rng(0).normal(0, 0.01, (70, 1))
    mesh, states = build_mesh([Trajectory(t, samples)], 1, NO_CONTROLS, 1000)
    problem = ShootingProblem(mesh, np.full_like(states, 0.01), 25.0, BACKEND)
    systems = [build_system([text], "x", a=-3.0, b=2.0) for text in ("a*x + b", "a*x**b", "b*log(a)", "a*x/(b + x)")]
    together = minimize_objectives(problem.linearize_systems(systems, [states] * 4))
    separate = [minimize_objective(problem.linearize_system(system, states)) for system in systems]
    assert [point.objective < 100 for point in together] == [True, True, False, True]
    assert [point.objective for point in together] == pytest.approx([point.objective for point in separate])


def test_refinement_resolves_a_coarsely_sampled_orbit():
    t = np.linspace(0, 80, 81)
    X = solve_ivp(lambda _, x: [x[1], -1.7 * x[0]], (0, 80), [1, 0], "DOP853", t, rtol=1e-12, atol=1e-12).y.T
    mesh, _ = build_mesh([Trajectory(t, X)], 2, NO_CONTROLS, 1000)
    problem = ShootingProblem(mesh, np.full(X.shape, 1e-4), 100.0, BACKEND)
    coarse = minimize_objective(problem.linearize_system(build_system(["y", "-a*x"], "xy", a=1.6), X))
    fine = coarse.refine_mesh(3000)
    assert abs(coarse.system.parameters[0] - 1.7) > 1e-3
    assert fine.system.parameters[0] == pytest.approx(1.7, abs=1e-5)


def test_subdivision_keeps_held_controls_and_interpolates_smooth_ones():
    t = np.linspace(0, 1, 11)
    mesh, _ = build_mesh([Trajectory(t, np.column_stack((t, t**2, t)))], 1, np.array([False, True]), 1000)
    midpoints = np.cumsum(mesh.steps) - mesh.steps / 2
    np.testing.assert_allclose(mesh.controls[2], np.column_stack((midpoints**2, np.floor(10 * midpoints) / 10)))
