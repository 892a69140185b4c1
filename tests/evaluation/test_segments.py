from functools import partial

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from vgp import Expression
from vgp.evaluation import get_backend, segments
from vgp.evaluation.segments import SegmentIntegrator

STEPS = np.array([0.1, 0.3, 0.0, 0.2])
NAMES = tuple("xyuabc")
TEXTS = [["a*x/(b + y) - u*x**3", "-sin(a*y)*exp(x)"], ["y", "2.5"], ["c", "a*y**b - x*u"]]
SYSTEMS = [tuple(Expression.parse(text, NAMES).nodes for text in texts) for texts in TEXTS]
PARAMETERS = [np.array([0.7, 2.0]), np.empty(0), np.array([-0.4, 1.3, 0.9])]
STATES = list(np.random.default_rng(0).uniform(0.5, 1.5, (3, len(STEPS) + 1, 2)))


def compute_reference_defect(system, step, controls, unknowns):
    """Return the Hermite-Simpson defect of one step. `unknowns` are the states at both ends, then the parameters."""
    first, last, parameters = np.split(unknowns, [2, 4])

    def compute_slopes(state, control):
        row = np.concatenate((state, control, parameters))[None]
        return np.array([Expression(tree, NAMES[: row.size])(row)[0] for tree in system])

    start, end = compute_slopes(first, controls[0]), compute_slopes(last, controls[1])
    middle = compute_slopes((first + last) / 2 + step / 8 * (start - end), controls[2])
    return (last - first - step / 6 * (start + 4 * middle + end)) * (step > 0)


@pytest.mark.parametrize("has_jumps", [False, True])
def test_batch_matches_a_plain_reference_and_its_finite_differences(backend, has_jumps, monkeypatch):
    monkeypatch.setattr(backend, "min_array_values", 0, raising=False)  # a GPU would leave these few rows to NumPy
    controls = np.random.default_rng(1).normal(size=(3, len(STEPS), 1))
    if not has_jumps:
        controls[0, 1:] = controls[1, :-1]
    results = SegmentIntegrator(backend, STEPS, controls).integrate_systems(SYSTEMS, PARAMETERS, STATES)
    for system, parameters, states, result in zip(SYSTEMS, PARAMETERS, STATES, results, strict=True):
        for index, step in enumerate(STEPS):
            unknowns = np.concatenate((*states[index : index + 2], parameters))
            compute_defect = partial(compute_reference_defect, system, step, controls[:, index])
            jacobian = np.hstack((result.by_start[index], result.by_end[index], result.by_parameters[index]))
            np.testing.assert_allclose(result.defects[index], compute_defect(unknowns), atol=1e-14)
            np.testing.assert_allclose(jacobian, approx_fprime(unknowns, compute_defect), atol=1e-6)


def test_result_does_not_depend_on_the_other_systems_of_a_batch(monkeypatch):
    integrator = SegmentIntegrator(get_backend("numpy"), STEPS, np.ones((3, len(STEPS), 1)))
    states = [STATES[0], np.full_like(STATES[1], np.nan), STATES[2]]
    together = integrator.integrate_systems(SYSTEMS, PARAMETERS, states)
    monkeypatch.setattr(segments, "_MAX_BATCH_VALUES", 0)
    separate = integrator.integrate_systems(SYSTEMS, PARAMETERS, states)
    for index in (0, 2):
        for actual, expected in zip(together[index], separate[index], strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-14, equal_nan=False)


def test_infinite_derivative_counts_as_zero():
    integrator = SegmentIntegrator(get_backend("numpy"), np.ones(1), np.empty((3, 1, 0)))
    system = (Expression.parse("sqrt(x)", ["x"]).nodes,)
    (result,) = integrator.integrate_systems([system], [np.empty(0)], [np.zeros((2, 1))])
    assert (result.defects.item(), result.by_start.item(), result.by_end.item()) == (0, -1, 1)
