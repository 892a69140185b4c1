"""Behavior specific to the CUDA evaluator. The tests that take the `backend` fixture cover it too."""

import ctypes
import sys
from importlib.metadata import files

import numpy as np
import pytest
from random_trees import EDGE_VALUES, NAMES, apply_crossover, make_inputs, make_population, make_tree_generator

import vgp
from vgp import InputError, Population
from vgp.evaluation import Objective, build_evaluator
from vgp.evaluation.context import ExecutionContext
from vgp.evaluation.cuda.programs import MAX_TREE_SIZE, plan_sharing
from vgp.evaluation.cuda.source import COMPILER_OPTIONS, generate_source
from vgp.expressions import Store
from vgp.operators import builtin, get_loss
from vgp.operators.derivatives import CONDITIONS, get_supported_primitives
from vgp.optimization.least_squares import build_curvature_function


def evolve_trees(seed, count):
    trees = make_population(generator := make_tree_generator(seed), count)
    for _ in range(4):
        trees = apply_crossover(generator, trees)
    return trees


def register_operator_for_each_primitive():
    def define_operator(name):
        def function(xp, a, b):
            return 1.5 * getattr(xp, name)(*(a, b)[: getattr(np, name).nin])

        function.__name__ = f"scaled_{name}"
        return vgp.operator(function)

    @vgp.operator
    def select(xp, a, b):
        is_inside = ((a > b) & (a <= 2)) | ~((a < 0) | (b >= 1) | (a != a) | (a == b))
        return xp.where(is_inside, a % b, xp.maximum(b, -xp.inf))

    return [select, *map(define_operator, sorted(get_supported_primitives() - CONDITIONS - {"where"}))]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_sharing_tiling_and_other_trees_do_not_change_any_bit(cuda_backend, dtype):
    trees, X = evolve_trees(0, 30), make_inputs(0, 700, 0)
    assert len(set(trees.store.height[plan_sharing(trees.store, trees.roots).subtrees])) > 1

    def evaluate_and_score(trees):
        options = {"backend": cuda_backend, "dtype": dtype}
        values = cuda_backend.to_host(vgp.evaluate(trees, X, **options))
        return np.column_stack((values, vgp.score(trees, X, X[:, 0], **options)))

    expected = evaluate_and_score(trees)
    assert np.isfinite(expected[:, -1]).sum() > 5
    np.testing.assert_array_equal(evaluate_and_score(trees[3:9]), expected[3:9])
    cuda_backend.min_sharing_work = 0
    np.testing.assert_array_equal(evaluate_and_score(trees), expected)
    cuda_backend.tile_rows = 256
    np.testing.assert_array_equal(evaluate_and_score(trees), expected)


def test_only_used_columns_of_a_wide_table_are_loaded(cuda_backend):
    cuda_backend.min_sharing_work = 0
    X, names = np.random.default_rng(0).normal(size=(20, 500)), [f"x{index}" for index in range(500)]
    trees = Population.parse(["x499 - x7", "x250", "3"], names)
    assert plan_sharing(trees.store, trees.roots).variables.tolist() == [8, 251, 500]
    values = cuda_backend.to_host(vgp.evaluate(trees, X, backend=cuda_backend))
    np.testing.assert_array_equal(values, [tree(X) for tree in trees])


def test_deep_and_balanced_trees_fit_the_stack(cuda_backend):
    store, X = Store(3), make_inputs(1, 5, 0)
    left_chain = right_chain = balanced = 1
    for index in range(300):
        left_chain = store.intern_operation(builtin.sub, left_chain, store.intern_operation(builtin.neg, 1 + index % 3))
        right_chain = store.intern_operation(
            builtin.sub, store.intern_operation(builtin.neg, 1 + index % 3), right_chain
        )
    for _ in range(11):
        balanced = store.intern_operation(builtin.sub, balanced, store.intern_operation(builtin.abs, balanced))
    trees = Population(store, np.array([left_chain, right_chain, balanced]), NAMES)
    values = cuda_backend.to_host(vgp.evaluate(trees, X, backend=cuda_backend))
    np.testing.assert_array_equal(values, vgp.evaluate(trees, X))
    while store.size[balanced] <= MAX_TREE_SIZE:
        balanced = store.intern_operation(builtin.add, balanced, balanced)
    with pytest.raises(InputError, match="trees of up to 2,097,152 nodes"):
        vgp.evaluate(trees.with_roots(np.array([balanced])), X, backend=cuda_backend)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_custom_operators_may_call_every_primitive(cuda_backend, restore_registries, dtype):
    trees = Population.parse([f"{each.name}(a, b)" for each in register_operator_for_each_primitive()], NAMES)
    X, finfo = (
        np.vstack((make_inputs(0, 50, 0), [(a, b, 0) for a in EDGE_VALUES for b in EDGE_VALUES])),
        np.finfo(dtype),
    )
    values = cuda_backend.to_host(vgp.evaluate(trees, X, backend=cuda_backend, dtype=dtype))
    for tree, actual, expected in zip(trees, values, vgp.evaluate(trees, X, dtype=dtype), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=8 * finfo.eps, atol=4 * finfo.eps, err_msg=str(tree))


def test_only_new_nodes_are_uploaded_and_only_losses_are_downloaded(cuda_backend, monkeypatch):
    X, generator = make_inputs(2, 3000, 0), make_tree_generator(2)
    evaluator, objective = (
        build_evaluator(ExecutionContext(cuda_backend), X),
        Objective.from_arrays("mae", X[:, 0], None, len(X)),
    )
    trees = make_population(generator, 10)
    evaluator.compute_losses(trees.store, trees.roots, objective)
    uploads, downloads, asarray, to_host = [], [], cuda_backend.asarray, cuda_backend.to_host
    monkeypatch.setattr(cuda_backend, "asarray", lambda array: (uploads.append(array.nbytes), asarray(array))[1])
    monkeypatch.setattr(cuda_backend, "to_host", lambda array: (downloads.append(array.size), to_host(array))[1])
    for _ in range(12):  # the device's copy of the store is reallocated during the loop
        node_count, trees = trees.store.node_count, apply_crossover(generator, trees)
        losses = evaluator.compute_losses(trees.store, trees.roots, objective)
        assert sum(uploads) == 16 * (len(trees) + trees.store.node_count - node_count)
        assert downloads == [len(trees)]
        np.testing.assert_array_equal(np.isfinite(losses), np.isfinite(vgp.score(trees, X, X[:, 0])))
        del uploads[:], downloads[:]


def test_a_strided_device_table_is_read_in_place(cuda_backend):
    X = cuda_backend.asarray(make_inputs(3, 600, 0).astype(np.float32))[::-2, ::-1]
    assert cuda_backend.as_float_array(X) is X
    trees, host_X = Population.parse(["a - 2*c", "b"], NAMES), cuda_backend.to_host(X)
    losses = vgp.score(trees, X, X[:, 1], sample_weight=abs(X[:, 0]), backend=cuda_backend)
    np.testing.assert_allclose(losses, vgp.score(trees, host_X, host_X[:, 1], sample_weight=abs(host_X[:, 0])), 1e-6)


def test_the_literals_of_a_loss_are_not_part_of_the_source():
    first, second = (generate_source("losses.cu", "float32", get_loss(f"huber({x})").function) for x in (0.5, 3))
    assert first.text == second.text
    assert first.literals != second.literals


def compile_with_nvrtc(source, architecture):
    libraries = sorted(path.locate() for path in files("nvidia-cuda-nvrtc") if ".so" in path.name)
    *_, nvrtc = (ctypes.CDLL(path) for path in libraries if ".alt." not in path.name)  # libnvrtc needs the builtins
    program, log_size = ctypes.c_void_p(), ctypes.c_size_t()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None) == 0
    options = [option.encode() for option in (*COMPILER_OPTIONS, f"-arch={architecture}", "-default-device")]
    status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(log_size))
    nvrtc.nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(log_size.value))
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert status == 0, log.value.decode()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the test dependencies include NVRTC on Linux only")
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_nvrtc_compiles_every_kernel(restore_registries, architecture, dtype):
    loss = get_loss("log_loss")
    functions = loss.function, loss.derivative, build_curvature_function(loss, dtype)
    for filename, function_count in (("prepare.cu", 0), ("losses.cu", 1), ("levenberg_marquardt.cu", 3)):
        compile_with_nvrtc(generate_source(filename, dtype, *functions[:function_count]).text, architecture)
    register_operator_for_each_primitive()
    compile_with_nvrtc(generate_source("values.cu", dtype).text, architecture)
