import logging
import os
import subprocess
import sys
from collections import Counter

import array_api_strict
import numpy as np
import pytest

from vgp import GP, InputError, Population
from vgp.evaluation import Backend, Objective, backends, get_backend
from vgp.evaluation.code_cache import load_or_compile
from vgp.evaluation.context import ExecutionContext
from vgp.evaluation.cuda.evaluator import CudaEvaluator
from vgp.evaluation.final_losses import compute_final_losses
from vgp.search import ALGORITHMS, run_search
from vgp.tasks.fitting import fit_regression
from vgp.tasks.settings import Settings


class CountingDevice(Backend):
    """A mock GPU that counts calls and transfers. Its arrays reach the host only through `to_host`."""

    batch_bytes = long_row_bytes = 1 << 30

    def __init__(self):
        super().__init__("counting", array_api_strict, array_api_strict.Device("device1"))
        self.counts = Counter()

    def asarray(self, values, dtype=None):
        if not hasattr(values, "_array"):
            self.counts.update(uploads=1, uploaded=np.size(values))
        return super().asarray(values, dtype)

    def to_host(self, array):
        self.counts.update(downloads=1, downloaded=array.size)
        return super().to_host(array)

    def build_kernel(self, function, inputs, dtype):
        kernel = super().build_kernel(function, inputs, dtype)
        return lambda *arrays: (self.counts.update(calls=1), kernel(*arrays))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_algorithm_searches_on_every_back_end(algorithm, backend):
    X = np.random.default_rng(0).uniform(1, 2, (30, 2))
    y = X[:, 0] * X[:, 1] + np.exp(0.7 * X[:, 0]) + 0.1 * np.cos(np.arange(30))
    backend.min_array_values = 0
    options = {"gp": {"population": 100}, "gpa_es": {"population": 8, "es_cycles": 4}}.get(algorithm, {})
    settings = Settings(algorithm=ALGORITHMS[algorithm](**options), backend=backend, generations=3, seed=0)
    model, run = fit_regression(settings, settings.problem(backend.asarray(X), backend.asarray(y)))
    assert run.generation == 3
    assert np.mean((model.predict(X) - y) ** 2) < np.var(y) / 2


@pytest.mark.parametrize("name", ["numpy", "numba"])
def test_a_search_interrupted_between_tiles_returns_a_model(name):
    X, backend = np.random.default_rng(0).uniform(1, 2, (60, 2)), get_backend(name)
    backend.tile_rows = 32
    settings = Settings(backend=backend, seed=0)
    problem = settings.problem(X, np.exp(X[:, 0]) + 0.1 * np.cos(np.arange(60)))
    model, run = fit_regression(settings, problem, [lambda run: run.generation == 2 and problem.deadline.interrupt()])
    assert run.ended == "interrupted"
    assert model.expression.size > 1


def count_calls_per_generation(device, algorithm, rows):
    X, counts = np.random.default_rng(0).uniform(1, 2, (rows, 3)), []

    def record_generation(run):
        counts.append(device.counts)
        device.counts = Counter()

    run_search(
        algorithm,
        Settings(algorithm=algorithm, backend=device, seed=0).problem(X, X[:, 0] / X[:, 1]),
        3,
        [record_generation],
    )
    return counts[1:]  # the first call uploads the data


@pytest.mark.parametrize("population", [50, 1000])
def test_on_a_device_calls_and_transfers_per_generation_do_not_grow_with_the_population(population):
    gp = GP(population=population, max_depth=6, constant_range=1.0)
    short_table, long_table = (count_calls_per_generation(CountingDevice(), gp, rows) for rows in (20, 200))
    for counts in short_table + long_table:
        assert 0 < counts["calls"] <= gp.max_depth * len(gp.default_operators) + 1
        assert counts["uploads"] <= 5
        assert counts["downloads"] == 1
        assert counts["downloaded"] <= population


def test_a_long_table_is_uploaded_once_and_tiles_need_no_transfer():
    device = CountingDevice()
    device.tile_rows = 500
    for counts in count_calls_per_generation(device, GP(population=6, initial_depth=3, constant_range=1.0), 2000):
        assert counts["uploaded"] < 100
        assert (counts["uploads"], counts["downloads"], counts["downloaded"]) == (1, 1, 6)


@pytest.mark.parametrize(("name", "module", "advice"), [("cupy", "cupy", "cuda12"), ("numba", "numba", "numba")])
def test_a_missing_back_end_names_its_extra(name, module, advice, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"install '.\[{advice}\]"):
        get_backend(name)


def test_auto_selects_by_row_count_and_availability_and_logs_its_choice(monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert [get_backend("auto", rows).name for rows in (100, 10**5, 10**7)] == ["numpy", "numba", "numba"]
    assert "chose numba for 100,000 rows" in caplog.text
    monkeypatch.setitem(sys.modules, "numba", None)
    assert get_backend("auto", 10**7, 10**12).name == "numpy"


@pytest.mark.parametrize(
    ("algorithm", "row_count", "selects_gpu"),
    [
        ("terms", 10**6, False),
        (GP(), 10**4, False),
        (GP(), 10**5, True),
        (GP(sample_rows=1000), 10**6, False),
        (GP(population=100_000), 1000, True),
        (GP(population=2000, tuner="lm"), 1000, True),
    ],
)
def test_auto_selects_the_gpu_by_the_work_of_the_algorithm(algorithm, row_count, selects_gpu, monkeypatch):
    monkeypatch.setitem(backends.BACKENDS, "cupy", CountingDevice)
    problem = Settings(algorithm, backend="auto").problem(np.ones((row_count, 1)), np.ones(row_count))
    assert isinstance(problem.context.backend, CountingDevice) == selects_gpu


def test_a_small_sample_is_evaluated_on_numpy_in_place_of_a_gpu(cuda_backend):
    small, large = (np.ones((cuda_backend.min_array_values // 1000 + offset, 1)) for offset in (-1, 0))
    assert backends.build_sample_evaluator(cuda_backend, small, None, 1000).context.backend.name == "numpy"
    assert backends.build_sample_evaluator(cuda_backend, large, None, 1000).context.backend is cuda_backend


def test_terms_gives_a_gpu_only_the_large_dictionaries_of_a_short_table(cuda_backend, monkeypatch):
    X, launches = np.random.default_rng(0).uniform(1, 2, (60, 2)), []
    y = 3 * X[:, 0] * np.exp(-1.3 * X[:, 0] / X[:, 1])
    compute_values = CudaEvaluator.compute_values

    def record_launch(evaluator, store, roots):
        launches.append(len(roots))
        return compute_values(evaluator, store, roots)

    monkeypatch.setattr(CudaEvaluator, "compute_values", record_launch)
    cuda_backend.min_array_values = 1000 * len(X)
    settings = Settings(backend=cuda_backend, generations=8, seed=0)
    model, _ = fit_regression(settings, settings.problem(X, y))
    np.testing.assert_allclose(model.predict(2 * X), 2 * y, rtol=1e-9)
    assert max(launches) >= 1000
    assert len(launches) < 10  # the local search alone would make more in one generation


@pytest.mark.parametrize(("column_count", "uses_gpu"), [(2, True), (8, False)])
def test_final_losses_use_a_gpu_if_the_formulas_amortize_the_upload(column_count, uses_gpu, cuda_backend, monkeypatch):
    X = np.random.default_rng(0).uniform(1, 2, (100, column_count))
    formulas = Population.parse(["x0*sin(x1)", "log(x0 - 1.5)"], names=[f"x{index}" for index in range(column_count)])
    objective, launchers = Objective.from_arrays("mse", X[:, 0], X[:, 1], len(X)), []
    get_launcher = cuda_backend.get_launcher
    monkeypatch.setattr(cuda_backend, "get_launcher", lambda *key: (launchers.append(key), get_launcher(*key))[1])
    cuda_backend.min_array_values = 500
    losses = compute_final_losses(formulas, X, objective, ExecutionContext(cuda_backend, "float32"))
    expected = np.average((X[:, 0] * np.sin(X[:, 1]) - X[:, 0]) ** 2, weights=X[:, 1])
    np.testing.assert_allclose(losses, [expected, np.nan], rtol=1e-13)
    assert bool(launchers) == uses_gpu


CUSTOM_OPERATOR_SCRIPT = """
import logging, sys
import numpy as np, vgp
from vgp.operators import operator

logging.basicConfig(level=logging.INFO, stream=sys.stdout)

@operator
def logistic(xp, a):
    return 1 / (1 + xp.exp(-a))

X = np.geomspace(1e-3, 1e30, 1001)[:, None] * [1, -1]
trees = vgp.Population.parse(["logistic(a)", "sin(a)", "log(a)*tanh(b)"], ["a", "b"])
np.testing.assert_allclose(vgp.evaluate(trees, X, backend="numba"), [tree(X) for tree in trees], rtol=1e-14)
np.testing.assert_allclose(vgp.score(trees, X, X[:, 0] * 0, backend="numba"), vgp.score(trees, X, X[:, 0] * 0))
print("numba" in sys.modules)
"""


@pytest.mark.slow
@pytest.mark.parametrize("processor", [{}, {"NUMBA_CPU_NAME": "generic"}], ids=["this", "generic"])
def test_parallel_jobs_compile_a_users_operator_into_one_cache_that_the_next_job_uses(processor, tmp_path):
    environment = {**os.environ, **processor, "NUMBA_CACHE_DIR": str(tmp_path)}

    def run_jobs(job_count):
        command = [sys.executable, "-c", CUSTOM_OPERATOR_SCRIPT]
        processes = [
            subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) for _ in range(job_count)
        ]
        texts = [job.communicate()[0] for job in processes]
        assert [job.returncode for job in processes] == [0] * job_count
        return "".join(texts)

    assert "Compiling" in run_jobs(2)
    files = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.*")}
    assert len(files) > 3
    assert run_jobs(1) == "False\n"
    assert files == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.*")}
    for index, path in enumerate(files):
        path.write_bytes(path.read_bytes()[: 100 * (index % 2)])
    assert "Compiling" in run_jobs(1)


@pytest.mark.parametrize("corrupt", [lambda entry: b"", lambda entry: entry[:-3], lambda entry: entry[:-1] + b"?"])
def test_a_corrupt_cache_entry_is_compiled_again(corrupt, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert load_or_compile("key", lambda: b"first code") == load_or_compile("key", lambda: b"unused") == b"first code"
    (path,) = tmp_path.glob("vgp/*")
    path.write_bytes(corrupt(path.read_bytes()))
    assert load_or_compile("key", lambda: b"second code") == load_or_compile("key", lambda: b"unused") == b"second code"


def test_a_cache_entry_that_cannot_be_replaced_leaves_no_temporary_file(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    load_or_compile("key", lambda: b"first code")
    (path,) = tmp_path.glob("vgp/*")
    path.unlink()
    path.mkdir()
    assert load_or_compile("key", lambda: b"second code") == b"second code"
    assert list(tmp_path.glob("vgp/*")) == [path]


@pytest.mark.parametrize(("package", "error"), [("numba", "ImportError"), ("llvmlite", "OSError")])
def test_a_package_that_fails_to_import_is_skipped_by_auto_and_named_otherwise(package, error, tmp_path):
    (tmp_path / f"{package}.py").write_text(f"raise {error}('binary mismatch')")
    script = f"from vgp.evaluation import {get_backend.__name__} as get; print(get('auto', 1000)); get('numba')"
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.stdout == "numpy\n"
    assert f"InputError: backend=numba cannot load Numba ({error}: binary mismatch)" in result.stderr
