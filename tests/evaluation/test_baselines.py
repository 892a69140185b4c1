import numpy as np
import pytest

from vgp import Population
from vgp.errors import InputError
from vgp.evaluation.baselines import BASELINES, CachingEvaluator
from vgp.evaluation.numpy_backend import NumpyBackend
from vgp.operators import OPERATORS
from vgp.search import GP, run_search
from vgp.tasks.settings import Settings

X = np.random.default_rng(0).uniform(-2, 2, (25, 2))
X[0] = 0
Y = X[:, 0] ** 2 + np.sin(X[:, 1])


def record_generations(evaluator, **options):
    algorithm, states = GP(population=60, evaluator=evaluator, **options), []
    # Scalars use NumPy's own sine, and a difference in the last bit can change a tournament.
    problem = Settings(algorithm, backend=NumpyBackend(exact=True), seed=3).problem(X, Y)
    run_search(algorithm, problem, 8, [lambda run: states.append(run.state)])
    return states


@pytest.mark.parametrize("options", [{}, {"constant_range": 2.0, "elitism": 2, "hoist_mutation": 0.2}])
@pytest.mark.parametrize("evaluator", BASELINES)
def test_all_four_evaluators_give_the_same_run(evaluator, options):
    for shared, baseline in zip(
        record_generations("shared", **options), record_generations(evaluator, **options), strict=True
    ):
        assert list(baseline.trees) == list(shared.trees)
        np.testing.assert_allclose(baseline.fitness, shared.fitness, rtol=1e-12)


@pytest.mark.parametrize("baseline", BASELINES.values())
def test_baselines_compute_every_operator_outside_its_domain_too(baseline):
    texts = [f"{operator.name}({', '.join(['a', 'b'][: operator.arity])})" for operator in OPERATORS.values()]
    trees = Population.parse([*texts, "1.5", "b", "pdiv(1, pdiv(a, 0) - 1)"], ["a", "b"])
    with np.errstate(all="ignore"):
        values = list(baseline(Settings("gp").problem(X, Y).context, X).compute_values(trees, None))
    np.testing.assert_allclose(values, [tree(X) for tree in trees], rtol=1e-12, atol=1e-15)


def record_applied_operators(monkeypatch, context):
    applied, kernel = [], context.get_kernel
    monkeypatch.setattr(context, "get_kernel", lambda code: applied.append(OPERATORS[code].name) or kernel(code))
    return applied


def test_caching_computes_the_path_to_the_root_and_shares_nothing_else(monkeypatch):
    problem = Settings("gp").problem(X, Y)
    trees = Population.parse(["exp(a)*(sin(b) + a)", "cos(a - b)/b", "exp(a)*(sin(b) + cos(a - b))"], ["a", "b"])
    caching = CachingEvaluator(problem.context, X)
    caching.compute_losses(trees[:2], problem.objective)
    applied = record_applied_operators(monkeypatch, problem.context)
    caching.compute_losses(trees[np.array([2, 2])], problem.objective, np.array([[0, 1], [0, 0]]))
    assert applied == ["add", "mul", "sub", "cos", "add", "mul"]


def test_gp_passes_both_parents_to_the_caching_evaluator(monkeypatch):
    algorithm = GP(population=60, crossover=1.0, mutation=0.0, elitism=3, evaluator="caching")
    problem = Settings(algorithm, seed=0).problem(X, Y)
    run, _ = run_search(algorithm, problem, 0)
    applied = record_applied_operators(monkeypatch, problem.context)
    run_search(algorithm, problem, 1, start=run)
    assert 0 < len(applied) <= run.state.trees.depths.max() * 57 / 2


@pytest.mark.parametrize(
    ("options", "message"), [({"evaluator": "fast"}, "caching"), ({"evaluator": "caching", "tuner": "lm"}, "shared")]
)
def test_invalid_evaluator_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        GP(**options)
