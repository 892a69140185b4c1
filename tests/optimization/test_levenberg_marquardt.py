import numpy as np
import pytest

from vgp import Population
from vgp.evaluation import Objective, build_evaluator
from vgp.evaluation.context import ExecutionContext
from vgp.expressions import NULL_NODE
from vgp.operators import OPERATORS
from vgp.optimization.levenberg_marquardt import AdditiveModelBatch, VariableProjectionSolver, fit_trees

X = np.random.default_rng(0).uniform(0.2, 0.9, (60, 2))
Y = 3 * np.exp(-2 * X[:, 0]) + 0.5 * X[:, 1] + 7


@pytest.fixture
def evaluator(backend):
    return build_evaluator(ExecutionContext(backend), X)


def test_jacobians_equal_finite_differences_for_every_operator(evaluator):
    texts = [
        f"a*{operator.name}({', '.join(['0.7*a', 'b - 0.1'][: operator.arity])}) + 2" for operator in OPERATORS.values()
    ]
    trees = Population.parse([*texts, "a*b", "1.5"], ["a", "b"])
    tape, to_host = evaluator.build_tape(trees.store, trees.roots), evaluator.context.to_host
    np.testing.assert_allclose(to_host(tape.compute_values(tape.constants)), [tree(X) for tree in trees], rtol=1e-12)
    jacobian = to_host(tape.compute_jacobian(np.arange(len(tape.constants))))
    for derivative, tree_index, step in zip(jacobian, tape.tree_indices, 1e-6 * np.eye(len(jacobian)), strict=True):
        change = to_host(tape.compute_values(tape.constants + step) - tape.compute_values(tape.constants - step))[
            tree_index
        ]
        np.testing.assert_allclose(derivative, change / 2e-6, rtol=1e-5, atol=1e-8)
    np.testing.assert_array_equal(tape.build_roots(tape.constants), trees.roots)


@pytest.mark.parametrize("loss", ["mse", "mae"])
def test_fit_trees_recovers_the_true_constants(evaluator, loss):
    trees = Population.parse(["1*exp(-1*a) + 1*b + 1", "log(-1*a)", "a"], ["a", "b"])
    roots, losses = fit_trees(evaluator, Objective.from_arrays(loss, Y, None, 60), trees.store, trees.roots, 60)
    assert f"{trees.with_roots(roots)[0]:.5}" == "3*exp(-2*a) + 0.5*b + 7"
    assert losses[1] == np.inf
    assert roots[2] == trees.roots[2]


def test_variable_projection_recovers_coefficients_and_inner_constants(evaluator):
    trees = Population.parse(["exp(-0.5*a)", "b"], ["a", "b"])
    terms = np.array([trees.roots, [trees.roots[1], NULL_NODE]])
    start = AdditiveModelBatch(terms, np.zeros((2, 2)), np.zeros(2), np.array([True, False]))
    models, _ = VariableProjectionSolver(evaluator, Objective.from_arrays("mse", Y, None, 60), trees.store, start).run(
        10
    )
    np.testing.assert_allclose(models.coefficients, [[3, 0.5], [X[:, 1] @ Y / (X[:, 1] @ X[:, 1]), 0]])
    np.testing.assert_allclose(models.offsets, [7, 0])
