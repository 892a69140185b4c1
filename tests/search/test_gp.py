import pickle

import numpy as np
import pytest

import vgp
from vgp import GP, InputError
from vgp.search import run_search
from vgp.tasks.settings import Settings

X = np.random.default_rng(0).uniform(-2, 2, (40, 3))
Y = 3.3 * X[:, 0] * X[:, 1] + np.sin(X[:, 2]) + 10


def run_generations(generations=5, start=None, X=X, y=Y, settings=(), **options):
    """Return the `SearchRun` after each generation."""
    algorithm, runs = GP(**{"population": 60, **options}), []
    problem = Settings(algorithm=algorithm, **{"seed": 0, **dict(settings)}).problem(X, y)
    run_search(algorithm, problem, generations, [runs.append], start)
    return runs


def summarize_run(run):
    return list(run.state.trees), list(run.front.formulas), run.front.losses.tolist()


def test_defaults_match_table_ii():
    gp = GP()
    assert (gp.population, gp.default_generations, gp.tournament, gp.crossover, gp.mutation) == (500, 50, 3, 0.9, 0.1)
    assert (gp.initial_depth, gp.max_depth, gp.mutation_depth, gp.default_loss) == (6, 15, 5, "mae")
    trees = run_generations()[-1].state.trees
    assert not trees.store.has_constants[trees.roots].any()


def test_simple_formula_is_recovered_for_half_of_the_seeds():
    y = X[:, 0] * X[:, 1] + np.sin(X[:, 2])
    runs = [run_generations(50, y=y, population=500, settings={"seed": seed})[-1] for seed in range(8)]
    assert sum(run.front.losses[-1] < 1e-15 for run in runs) >= 4


NON_DEFAULT_OPTIONS = {
    "constant_range": 2.0,
    "elitism": 2,
    "linear_scaling": True,
    "parsimony": 0.01,
    "point_mutation": 0.2,
    "hoist_mutation": 0.1,
}


@pytest.mark.parametrize("options", [{}, NON_DEFAULT_OPTIONS], ids=["defaults", "non_default"])
def test_front_has_correct_losses_and_respects_limits(backend, options):
    runs = run_generations(3, settings={"backend": backend, "max_size": 15}, population=20, max_depth=4, **options)
    front = runs[-1].front
    np.testing.assert_allclose(front.losses, [np.abs(formula(X) - Y).mean() for formula in front.formulas])
    assert (np.diff(front.losses) < 0).all()
    assert (np.diff(front.formulas.sizes) > 0).all()
    assert front.formulas.sizes.max() <= 15
    assert all(len(run.state.trees) == 20 and run.state.trees.depths.max() <= 4 for run in runs)


def test_front_and_elitism_retain_the_best_formula():
    def compute_best_fitness_changes(**options):
        runs = run_generations(20, tournament=1, **options)
        assert runs[-1].front.losses[-1] == min(run.state.fitness.min() for run in runs)
        return np.diff([run.state.fitness.min() for run in runs])

    assert (compute_best_fitness_changes() > 0).any()
    assert (compute_best_fitness_changes(elitism=1) <= 0).all()


def test_parsimony_and_hoist_mutation_shrink_trees():
    def compute_mean_size(**options):
        return run_generations(12, **options)[-1].state.trees.sizes.mean()

    assert (
        max(compute_mean_size(parsimony=1.0), compute_mean_size(crossover=0.0, mutation=0.0, hoist_mutation=1.0))
        < compute_mean_size() / 2
    )


def test_point_mutation_preserves_sizes_and_reproduction_preserves_trees():
    first, *_, last = (run.state.trees for run in run_generations(crossover=0.0, mutation=0.0, point_mutation=1.0))
    assert set(last.sizes) <= set(first.sizes)
    assert not set(last) <= set(first)
    first, *_, last = (run.state.trees for run in run_generations(crossover=0.0, mutation=0.0))
    assert set(last) <= set(first)


def test_random_constants_cover_constant_range():
    trees = run_generations(constant_range=0.5)[0].state.trees
    constants = [node for tree in trees for node in tree.nodes if isinstance(node, float)]
    assert -0.5 <= min(constants) < -0.3
    assert 0.3 < max(constants) <= 0.5


def test_linear_scaling_recovers_small_factor_with_large_offset():
    front = run_generations(0, y=4000 + 1e-3 * X[:, 1], linear_scaling=True)[-1].front
    assert f"{front.formulas[0]:.6}" == "0.001*x1 + 4000"


def test_search_uses_sample_rows_and_final_losses_use_all_rows():
    front = run_generations(sample_rows=10)[-1].front
    assert not np.allclose(front.losses, vgp.score(front.formulas, X, Y))
    model = vgp.SymbolicRegressor(GP(population=60, sample_rows=10), generations=3, random_state=0).fit(X, Y)
    np.testing.assert_allclose(model.model_.losses, [np.abs(formula(X) - Y).mean() for formula in model.front_])


@pytest.mark.parametrize("name", ["numpy", "numba"])
def test_result_is_independent_of_thread_count(name):
    backend = vgp.evaluation.get_backend(name)
    backend.tile_rows = 1 if name == "numba" else 16
    one_thread, two_threads, other_seed = (
        summarize_run(run_generations(settings={"backend": backend, "n_jobs": jobs, "seed": seed})[-1])
        for jobs, seed in ((1, 0), (2, 0), (1, 1))
    )
    assert one_thread == two_threads != other_seed


@pytest.mark.parametrize("name", ["numpy", "numba"])
def test_run_resumed_from_pickle_equals_uninterrupted_run(name):
    uninterrupted = run_generations(8, settings={"backend": name}, **NON_DEFAULT_OPTIONS)
    resumed = run_generations(
        8, pickle.loads(pickle.dumps(uninterrupted[4])), settings={"backend": name}, **NON_DEFAULT_OPTIONS
    )
    assert [run.generation for run in resumed] == [5, 6, 7, 8]
    assert summarize_run(resumed[-1]) == summarize_run(uninterrupted[-1])


def test_interrupt_or_timeout_returns_current_front():
    def interrupt(problem):
        raise KeyboardInterrupt

    def expire_deadline(problem):
        problem.deadline.limit = 0

    algorithm = GP(population=60)
    for stop, ended in ((interrupt, "interrupted"), (expire_deadline, "time_limit")):
        problem = Settings(algorithm=algorithm, seed=0).problem(X, Y)
        run, formulas = run_search(
            algorithm, problem, 50, [lambda run, stop=stop, problem=problem: run.generation == 2 and stop(problem)]
        )
        assert (run.ended, run.generation) == (ended, 2)
        assert list(formulas) == list(run_generations(2)[-1].front.formulas)


@pytest.mark.parametrize(
    "option",
    [{"population": 1}, {"population": 10**7}, {"population": 2.5}, {"tournament": 0}, {"elitism": 500},
     {"crossover": 1.5}, {"initial_depth": 30}, {"parsimony": -1.0}, {"constant_range": np.nan}, {"sample_rows": 0}],
    ids=str,
)  # fmt: skip
def test_out_of_range_option_raises_input_error(option):
    with pytest.raises(InputError, match=next(iter(option))):
        GP(**option)
