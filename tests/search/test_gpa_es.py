import pickle
from itertools import pairwise

import numpy as np
import pytest

from vgp import Population
from vgp.errors import InputError
from vgp.evaluation.array_api.batched_tape import BatchedTape
from vgp.expressions import Store
from vgp.operators import get_operator
from vgp.optimization.evolution_strategy import EvolutionStrategy
from vgp.random_streams import GENERATORS
from vgp.search import GP, run_search, tuning
from vgp.search.gpa_es import GPAES, apply_one_point_crossover, apply_symmetric_crossover, mutate_subtrees
from vgp.search.variation import TreeGenerator
from vgp.studies.lorenz import lorenz
from vgp.tasks.fitting import fit_regression
from vgp.tasks.settings import Settings

X = np.random.default_rng(0).uniform(0.5, 2, (30, 2))
Y = 3.7 * X[:, 0] + np.sin(3 * X[:, 1])
FAST_OPTIONS = {"population": 12, "es_size": 4, "es_cycles": 3}


def run_cycles(cycles=4, seed=0, settings=None, **options):
    algorithm, states = GPAES(**FAST_OPTIONS | options), []
    problem = Settings(algorithm, seed=seed, **settings or {}).problem(X, Y)
    run_search(algorithm, problem, cycles, [lambda run: states.append(run.state)])
    return states


def fit_model(algorithm, X, y, **settings):
    settings = Settings(algorithm, **{"seed": 0} | settings)
    return fit_regression(settings, settings.problem(X, y))


def evolve_constants(strategy, texts, y, **settings):
    problem, trees = Settings("gp", loss="mse", **settings).problem(X, y), Population.parse(texts, ["a", "b"])
    evolved = strategy.evolve(np.random.default_rng(0), problem.evaluator, problem.objective, trees.store, trees.roots)
    return trees.with_roots(evolved.roots), evolved


def test_es_finds_constants_outside_initial_range(backend):
    texts = ["1*a", "a*b", "log(-a*a - 1)"]
    trees, evolved = evolve_constants(EvolutionStrategy(cycles=60), texts, 45.5 * X[:, 0], backend=backend)
    assert f"{trees[0]:.6}" == "45.5*a"
    assert str(trees[1]) == "a*b"
    assert evolved.evaluations.tolist() == [610, 1, 610]
    assert evolved.improvements[0] > 0 == evolved.improvements[1]


def test_es_reinitializes_non_finite_members():
    _, evolved = evolve_constants(EvolutionStrategy(size=2, cycles=200), ["log(0 - a - a - a - a)"] * 20, Y)
    assert np.isfinite(evolved.losses).all()


def test_es_keeps_optimal_inherited_constants():
    for inherit in (True, False):
        _, evolved = evolve_constants(EvolutionStrategy(cycles=2, inherit=inherit), ["2.5*a"], 2.5 * X[:, 0])
        assert (evolved.losses[0] == 0) == inherit


def test_losses_are_correct_sorted_and_non_increasing_at_each_rank(backend):
    states = run_cycles(settings={"backend": backend, "operators": ["+", "*", "/", "sin"], "max_size": 9})
    for before, after in pairwise(states):
        assert (after.losses <= before.losses).all() and (after.losses[:-1] <= after.losses[1:]).all()
        np.testing.assert_allclose(after.losses, [np.mean((tree(X) - Y) ** 2) for tree in after.trees], rtol=1e-9)
        assert after.trees.sizes.max() <= 9
    assert states[-1].losses.sum() < states[0].losses.sum()
    assert states[-1].sse == pytest.approx(30 * states[-1].losses[0])


def test_state_counts_evaluations_and_improvements(monkeypatch):
    batch_losses, losses = [], BatchedTape.compute_losses
    monkeypatch.setattr(
        BatchedTape, "compute_losses", lambda *arguments: batch_losses.append(losses(*arguments)) or batch_losses[-1]
    )
    states = run_cycles()
    tuned_tree_count = sum(map(len, batch_losses)) // 4
    assert states[-1].cycles == 4
    assert states[-1].evaluations == sum(each.size for each in batch_losses) + 5 * 12 - tuned_tree_count
    np.testing.assert_array_equal(states[-1].total_improvements, sum(state.improvements for state in states))
    assert 0 < states[-1].improvements.max() <= 4 * 3


def test_zero_es_cycles_disables_constant_optimization():
    last = run_cycles(es_cycles=0)[-1]
    assert last.evaluations == 5 * 12
    assert not last.total_improvements.any()


@pytest.mark.parametrize("generator", GENERATORS)
@pytest.mark.parametrize("option", ["gp_generator", "es_generator"])
def test_run_is_reproducible_except_with_device_generator(option, generator):
    first, second, default = (
        run_cycles(1, **options)[-1] for options in ({option: generator}, {option: generator}, {})
    )
    assert (list(first.trees) == list(second.trees)) == (generator != "device")
    assert (list(first.trees) == list(default.trees)) == (generator == "pcg64")


def test_es_generator_does_not_affect_variation():
    assert list(run_cycles(es_cycles=0, es_generator="device")[-1].trees) == list(run_cycles(es_cycles=0)[-1].trees)


def test_resumed_run_equals_uninterrupted_run():
    algorithm = GPAES(**FAST_OPTIONS, gp_generator="ranlux24", es_generator="rand")
    settings = Settings(algorithm, seed=5)
    checkpoint = pickle.loads(pickle.dumps(run_search(algorithm, settings.problem(X, Y), 3)[0]))
    resumed, uninterrupted = (
        run_search(algorithm, settings.problem(X, Y), 6, start=start)[0] for start in (checkpoint, None)
    )
    assert list(resumed.state.trees) == list(uninterrupted.state.trees)
    assert resumed.state.evaluations == uninterrupted.state.evaluations
    np.testing.assert_array_equal(resumed.front.losses, uninterrupted.front.losses)


@pytest.mark.skipif(np.finfo(np.longdouble).eps == np.finfo(float).eps, reason="longdouble is float64 here")
def test_longdouble_has_extended_precision():
    _, evolved = evolve_constants(
        EvolutionStrategy(cycles=1), ["a + a*a*1e-17 - a"], 1e-17 * X[:, 0] ** 2, dtype="longdouble"
    )
    assert evolved.losses[0] < 1e-37  # in float64 the sum loses all of the second term
    model, run = fit_model(GPAES(), X, 2.5 * X[:, 0], dtype="longdouble", generations=20)
    assert run.ended == "solved" and run.state.losses.dtype == np.longdouble
    np.testing.assert_allclose(model.predict(X), 2.5 * X[:, 0], rtol=1e-4)


def test_tolerance_scales_with_small_target_variance():
    y = 3e-6 * X[:, 0]
    model, run = fit_model(GPAES(), X, y, generations=50)
    assert run.ended == "solved"
    np.testing.assert_allclose(model.predict(X), y, rtol=1e-4)


def test_batched_sampled_tuning_returns_losses_on_all_rows(monkeypatch):
    monkeypatch.setattr("vgp.evaluation.array_api.evaluator._MAX_TAPE_NODES", 10)
    monkeypatch.setattr(tuning, "MAX_TUNING_ROWS", 8)
    last = run_cycles(2)[-1]
    np.testing.assert_allclose(last.losses, [np.mean((tree(X) - Y) ** 2) for tree in last.trees], rtol=1e-9)


def apply_variation(variation, texts, *arguments):
    trees = Population.parse(texts, ["a", "b", "c", "d"])
    generator = TreeGenerator(np.random.default_rng(0), trees.store, [get_operator("sin")], None, 10, 25)
    return {str(tree) for tree in trees.with_roots(variation(generator, trees.roots, *arguments))}


def test_mutation_replaces_subtree_or_inserts_operator():
    assert apply_variation(mutate_subtrees, ["a"] * 100, 0) == {"a", "b", "c", "d", "sin(a)"}


def test_symmetric_crossover_preserves_total_node_count():
    store = Store(3)
    generator = TreeGenerator(np.random.default_rng(0), store, [get_operator("+")], None, 99, 999)
    parents = generator.generate_ramped(21, 4)
    children = apply_symmetric_crossover(generator, parents)
    assert store.size[children].sum() == store.size[parents].sum()
    assert (children != parents).sum() > 10


def test_one_point_crossover_uses_same_path_in_mate():
    def cross_with_last(generator, roots):
        return apply_one_point_crossover(generator, roots[:-1], roots[-1:])

    children = apply_variation(cross_with_last, ["a + sin(b)"] * 100 + ["c*d"])
    assert children == {"c*d", "c + sin(b)", "a + d", "a + sin(d)"}


@pytest.mark.parametrize("tuner", ["lm", "es"])
def test_gp_tuner_recovers_coefficient(tuner):
    algorithm = GP(population=60, initial_depth=2, tuner=tuner, tuner_iterations=40)
    model, _ = fit_model(algorithm, X, 17.25 * X[:, 0], operators=["+", "*"], loss="mse", generations=3)
    np.testing.assert_allclose(model.predict(X), 17.25 * X[:, 0], rtol=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "options", "message"),
    [
        (GPAES, {"es_size": 1}, "es_size"),
        (GPAES, {"es_cycles": 2.5}, "es_cycles"),
        (GPAES, {"gp_generator": "unknown"}, "ranlux24"),
        (GPAES, dict.fromkeys(["mutation", "symmetric_crossover", "one_point_crossover", "regeneration"], 0), "One of"),
        (GP, {"tuner": "bfgs"}, "lm, es"),
    ],
)
def test_invalid_option_raises_input_error(algorithm, options, message):
    with pytest.raises(InputError, match=message):
        algorithm(**options)


def test_lorenz_samples_satisfy_the_equations():
    states, derivatives = lorenz("x")[0], np.array([lorenz(equation)[1] for equation in "xyz"])
    x, y, z = states.T
    assert states.shape == (599, 3)
    np.testing.assert_allclose(derivatives, [16 * (y - x), x * (45.91 - z) - y, x * y - 4 * z])
    simpson = 0.01 / 3 * (derivatives[:, :-2] + 4 * derivatives[:, 1:-1] + derivatives[:, 2:])
    np.testing.assert_allclose(
        states[2:] - states[:-2], simpson.T, rtol=1e-3, atol=0.01
    )  # the truncation error of Simpson's rule


@pytest.mark.slow
@pytest.mark.parametrize("equation", "xyz")
def test_defaults_solve_lorenz_for_nine_of_ten_seeds(equation):
    states, derivatives = lorenz(equation)
    models = [fit_model(GPAES(), states, derivatives, seed=seed, generations=300)[0] for seed in range(10)]
    assert sum(np.sum((model.predict(states) - derivatives) ** 2) < 1e-8 for model in models) >= 9
