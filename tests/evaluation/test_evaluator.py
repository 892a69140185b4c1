import tracemalloc

import numpy as np
import pytest
from random_trees import (
    BUILTIN_OPERATORS,
    EDGE_VALUES,
    NAMES,
    apply_crossover,
    make_inputs,
    make_population,
    make_tree_generator,
)

import vgp
from vgp import InputError, Population
from vgp.evaluation import Objective, build_evaluator
from vgp.evaluation.array_api.cache import NodeValueCache
from vgp.evaluation.context import ExecutionContext
from vgp.expressions.postfix import fold_tree
from vgp.operators import LOSSES, get_operator

# IEEE 754 fixes their results to the bit, so whole trees of them can be compared without a tolerance.
EXACT_OPERATORS = [
    get_operator(name)
    for name in ["+", "-", "*", "/", "neg", "abs", "square", "cube", "sqrt", "min", "max", "aq", "pdiv"]
]
ROW_COUNT = 11
MODES = {
    "batched": {},
    "small batches": {"batch_bytes": 3 * ROW_COUNT * 8},
    "per node": {"long_row_bytes": 8},
    "small cache": {"cache_bytes": 130 * ROW_COUNT * 8},
    "over budget": {"cache_bytes": 20 * ROW_COUNT * 8},
    "over budget, long rows": {"cache_bytes": 20 * ROW_COUNT * 8, "long_row_bytes": 8},
    "tiled": {"tile_rows": 4},
    "tiled, few slots": {"tile_rows": 6, "cache_bytes": 4 * 6 * 6 * 8},
}


@np.errstate(all="ignore")
def interpret_row_by_row(trees, X, dtype="float64"):
    def evaluate_row(tree, row):
        return fold_tree(
            tree.nodes, row.__getitem__, row.dtype.type, lambda node, *arguments: node.function(np, *arguments)
        )

    return np.array([[evaluate_row(tree, row) for row in X.astype(dtype)] for tree in trees], dtype)


def create_evaluator(backend, X, dtype="float64", n_jobs=1):
    return build_evaluator(ExecutionContext(backend, dtype, n_jobs), X)


@pytest.mark.parametrize("mode", MODES)
def test_values_and_losses_equal_a_row_by_row_interpreter_over_generations(backend, mode):
    vars(backend).update(MODES[mode])
    seed = list(MODES).index(mode)
    X, y, weights = make_inputs(seed, ROW_COUNT, 0.06), np.linspace(-1, 1, ROW_COUNT), np.arange(1.0, ROW_COUNT + 1)
    evaluator, objective = create_evaluator(backend, X), Objective.from_arrays("mae", y, weights, ROW_COUNT)
    trees = make_population(generator := make_tree_generator(seed, EXACT_OPERATORS), 10, 3)
    for _ in range(3):
        expected = interpret_row_by_row(trees, X)
        np.testing.assert_array_equal(backend.to_host(evaluator.compute_values(trees.store, trees.roots)), expected)
        losses = np.nan_to_num(np.abs(expected - y) @ (weights / weights.sum()), nan=np.inf, posinf=np.inf)
        np.testing.assert_allclose(evaluator.compute_losses(trees.store, trees.roots, objective), losses, rtol=1e-14)
        trees = apply_crossover(generator, trees)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_every_operator_agrees_with_the_interpreter_inside_and_outside_its_domain(backend, dtype):
    X = np.vstack((make_inputs(0, 50, 0), [(a, b, 0) for a in EDGE_VALUES for b in EDGE_VALUES]))
    trees = Population.parse([f"{each.name}({', '.join(NAMES[: each.arity])})" for each in BUILTIN_OPERATORS], NAMES)
    values, finfo = backend.to_host(vgp.evaluate(trees, X, backend=backend, dtype=dtype)), np.finfo(dtype)
    assert values.dtype == dtype
    for tree, actual, expected in zip(trees, values, interpret_row_by_row(trees, X, dtype), strict=True):
        atol = 2 * finfo.eps if str(tree) == "cos(a)" else 2 * finfo.smallest_subnormal
        np.testing.assert_allclose(actual, expected, rtol=6 * finfo.eps, atol=atol, err_msg=str(tree))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("sizes", [{}, {"long_row_bytes": 8}, {"tile_rows": 8}])
def test_each_node_of_random_trees_is_its_operator_on_its_children(backend, sizes, dtype):
    """Whole trees cannot be compared here: the sine of a huge number turns a rounding error into any value."""
    vars(backend).update(sizes)
    trees, X, finfo = make_population(make_tree_generator(1), 12), make_inputs(1, 13), np.finfo(dtype)
    store, nodes = trees.store, np.sort(trees.store.find_reachable_nodes(trees.roots))
    values = dict(
        zip(nodes, backend.to_host(vgp.evaluate(trees.with_roots(nodes), X, backend=backend, dtype=dtype)), strict=True)
    )
    for node in nodes[store.height[nodes] > 0]:
        operator = store.extract_tree(node)[-1]
        rows = zip(*(values[child] for child in (store.left[node], store.right[node])[: operator.arity]), strict=True)
        with np.errstate(all="ignore"):
            expected = [operator.function(np, *row) for row in rows]
        np.testing.assert_allclose(
            values[node], expected, rtol=20 * finfo.eps, atol=2 * finfo.eps, err_msg=operator.name
        )
    root_values = backend.to_host(vgp.evaluate(trees, X, backend=backend, dtype=dtype))
    np.testing.assert_array_equal(root_values, [values[root] for root in trees.roots])


@np.errstate(all="ignore")
def test_cache_is_correct_after_wraparound_reset_and_a_new_store():
    backend, X, rng = vgp.evaluation.get_backend("numpy"), make_inputs(2, 5), np.random.default_rng(2)
    backend.cache_bytes = 500 * 5 * 8
    cache, events = NodeValueCache(ExecutionContext(backend), X, reused=True), set()
    for seed in range(3):
        trees = make_population(generator := make_tree_generator(seed, EXACT_OPERATORS, 5, 15), 12)
        for _ in range(100):
            trees, previous_offset = apply_crossover(generator, trees), cache._write_offset
            trees.roots[:2] = generator.generate_ramped(2, 3)
            requested = make_population(generator, rng.integers(300)) if rng.random() < 0.05 else trees
            if (rows := cache.compute_rows(requested.store, requested.roots)) is None:
                events.add("over budget")
                continue
            events.add(
                "reset"
                if cache._write_offset < previous_offset
                else "wrap"
                if cache._write_offset > len(cache.matrix)
                else "plain"
            )
            np.testing.assert_array_equal(cache.matrix[rows], vgp.evaluate(requested, X))
    assert events == {"over budget", "reset", "wrap", "plain"}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_results_are_independent_of_n_jobs(backend, dtype):
    backend.tile_rows = 3 if backend.name == "numba" else 50
    trees, X = make_population(make_tree_generator(3), 10), make_inputs(3, 200, 0)
    scores = [vgp.score(trees, X, X[:, 0], backend=backend, dtype=dtype, n_jobs=n_jobs) for n_jobs in (1, 2, 3)]
    assert np.isfinite(scores[0]).any()
    np.testing.assert_array_equal(scores[1:], [scores[0]] * 2)
    values = [backend.to_host(vgp.evaluate(trees, X, backend=backend, dtype=dtype, n_jobs=n_jobs)) for n_jobs in (1, 2)]
    np.testing.assert_array_equal(*values)


@pytest.mark.parametrize("rows", [0, 1, 37, 5000])
def test_any_layout_and_type_of_table_gives_the_same_values(backend, rows):
    trees, X = Population.parse(["a - 2*c", "b", "1.5", "b"], NAMES), np.arange(3.0 * rows).reshape(rows, 3) % 100
    expected = np.array([tree(X) for tree in trees])
    wide = np.repeat(X[::-1], 2, axis=1)
    layouts = np.asfortranarray(X), wide[::-1, ::2], *(X.astype(each) for each in ("f4", "f2", ">f8", "i2"))
    for variant in (*layouts, backend.asarray(X)):
        np.testing.assert_array_equal(backend.to_host(vgp.evaluate(trees, variant, backend=backend)), expected)
    assert vgp.evaluate(trees[:0], X, backend=backend).shape == (0, rows)


@pytest.mark.parametrize(("loss", "expected"), [("mae", 3.75), ("mse", 14.25), ("rmse", 14.25**0.5)])
def test_scores_are_weighted_and_ignore_rows_of_weight_zero(backend, loss, expected):
    trees, X = Population.parse(["12/a", "sqrt(-a)"], ["a"]), backend.asarray(np.array([[4.0], [3.0], [0.0]]))
    scores = vgp.score(trees, X, backend.asarray(np.zeros(3)), loss, sample_weight=[1, 3, 0], backend=backend)
    assert scores == pytest.approx([expected, np.inf])


@pytest.mark.parametrize("name", ["numpy", "numba"])
def test_scoring_a_memory_mapped_table_holds_neither_a_copy_nor_trees_by_rows(name, tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (2_000_000, 3))
    X[:, 0] = 1
    trees, y = Population.parse([f"a*{k} + b" for k in range(10)], NAMES), np.zeros(len(X))
    vgp.score(trees, X[:5], y[:5], backend=name)  # compiles
    tracemalloc.start()
    scores = vgp.score(trees, np.load(tmp_path / "X.npy", "r"), y, backend=name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(scores, np.arange(10))
    assert peak < X.nbytes / 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.ones((4, 2))}, r"shape \(rows, 3\)"),
        ({"X": np.ones((0, 3)), "y": []}, "no rows"),
        ({"y": np.ones(5)}, "one number per row"),
        ({"y": ["p", "q", "r", "s"]}, "real numbers"),
        ({"sample_weight": [1, -1, 1, 1]}, "not negative"),
        ({"sample_weight": np.zeros(4)}, "weight is zero"),
        ({"loss": "msa"}, "Unknown loss"),
        ({"backend": "gpu"}, "numpy, numba, cupy, auto"),
        ({"dtype": "int8"}, "float64, float32"),
        ({"dtype": "longdouble", "backend": "numba"}, "dtype on numba"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"trees": ["a"]}, "vgp.Population"),
    ],
)
def test_invalid_input_raises_an_error_that_names_it(change, message):
    with pytest.raises(InputError, match=message):
        vgp.score(**{"trees": Population.parse(["a"], NAMES), "X": np.ones((4, 3)), "y": np.ones(4), **change})


@pytest.mark.parametrize("loss", list(LOSSES))
@np.errstate(all="ignore")
def test_every_loss_agrees_with_its_definition(backend, loss):
    trees, X = Population.parse(["a", "a*b + 0.5", "30*c"], NAMES), np.abs(make_inputs(4, 50, 0))
    y = np.arange(50.0) % 2 if loss == "log_loss" else np.linspace(0.5, 3, 50)
    expected = [LOSSES[loss].transform_mean(LOSSES[loss].function(np, tree(X), y).mean()) for tree in trees]
    np.testing.assert_allclose(vgp.score(trees, X, y, loss, backend=backend), expected, rtol=1e-13)
