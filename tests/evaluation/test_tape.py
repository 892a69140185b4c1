import numpy as np
import pytest

from vgp import Population, score
from vgp.evaluation import Objective, build_evaluator, get_backend
from vgp.evaluation.context import ExecutionContext

FORMULAS = [
    "2*sin(1.5*a) + b",
    "a*b",
    "0.5",
    "pdiv(exp(0.1), a - 0.3) + plog(2 - 1)*b",
    "log(-1*a)",
    "aq(0.5, a) + aq(b, 2)*cbrt(3*b)",
    "(a + 1)*(a + 1)",
]


def build_tape(formulas, backend, X, dtype="float64", n_jobs=1):
    trees = Population.parse(formulas, ["a", "b"])
    return trees, build_evaluator(ExecutionContext(backend, dtype, n_jobs), X).build_tape(trees.store, trees.roots)


@pytest.mark.parametrize(("row_count", "vector_count"), [(1, 1), (30, 5), (700, 30), (3000, 1)])
@pytest.mark.parametrize("loss", ["mae", "rmse"])
def test_losses_of_many_constant_vectors_equal_those_of_the_trees_with_them(backend, row_count, vector_count, loss):
    rng = np.random.default_rng(0)
    X, y, weights = rng.uniform(0.5, 2, (row_count, 2)), rng.normal(size=row_count), rng.uniform(1, 2, row_count)
    trees, tape = build_tape(FORMULAS, backend, X)
    constants = rng.normal(size=(len(tape.constants), vector_count))
    expected = [
        score(trees.with_roots(tape.build_roots(vector)), X, y, loss, sample_weight=weights) for vector in constants.T
    ]
    objective = Objective.from_arrays(loss, y, weights, row_count)
    np.testing.assert_allclose(tape.compute_losses(constants, objective), np.transpose(expected), rtol=1e-10)
    threaded = build_tape(FORMULAS, backend, X, n_jobs=2)[1]
    np.testing.assert_array_equal(
        threaded.compute_losses(constants, objective), tape.compute_losses(constants, objective)
    )


@pytest.mark.parametrize("formulas", [[], ["a"], ["1"]])
def test_a_tape_may_lack_trees_constants_or_variables(backend, formulas):
    _, tape = build_tape(formulas, backend, np.ones((4, 2)))
    losses = tape.compute_losses(np.ones((len(tape.constants), 3)), Objective.from_arrays("mae", np.zeros(4), None, 4))
    np.testing.assert_array_equal(losses, np.ones((len(formulas), 3)))
    np.testing.assert_array_equal(
        tape.context.to_host(tape.compute_values(tape.constants)), np.ones((len(formulas), 4))
    )
    assert tape.compute_jacobian(np.arange(len(tape.constants))).shape == (len(tape.constants), 4)


@pytest.mark.parametrize("row_count", [4, 4096, 65536])
def test_long_double_resolves_an_error_below_float64_precision(row_count):
    tiny = 4 * np.finfo(np.longdouble).eps
    X, y = np.ones((row_count, 2), np.longdouble), np.full(row_count, 1 + tiny)
    trees, tape = build_tape(["1*a"], get_backend("numpy"), X, "longdouble")
    objective = Objective.from_arrays("mae", y, None, row_count, np.longdouble)
    losses = tape.compute_losses(np.array([[1, 1 + tiny]]), objective)
    assert losses.dtype == np.longdouble
    assert losses.tolist() == [[tiny, 0]]
    assert score(trees, X, y, dtype=np.longdouble).tolist() == [tiny]
