"""Fit on the workers of a joblib back end, kill one of them, and compare the result with that of one process.

Start this script in namespaces like those of `ray_cluster.py`, and for Ray as the command of that script.
"""

import os
import signal
import socket
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from joblib import parallel_config
from ray_cluster import enable_loopback

import vgp
from vgp.search import workers
from vgp.search.terms import unit_runner

LOG_DIRECTORY = Path.cwd()


@vgp.operator
def ramp(xp, a):
    return a * (a > 0)


@vgp.loss
def pseudo_huber(xp, prediction, target):
    return xp.sqrt(1 + (prediction - target) ** 2) - 1


def run_logged_unit(*arguments):
    """Run a unit in a worker and log that. The worker of the third unit kills itself."""
    from vgp.search.terms.unit_runner import run_serialized_unit  # the worker's module is not patched

    if len(list(LOG_DIRECTORY.glob("before-*"))) >= 2:
        with suppress(FileExistsError):
            (LOG_DIRECTORY / "killed").mkdir()
            os.kill(os.getpid(), signal.SIGKILL)
    result = run_serialized_unit(*arguments)
    (LOG_DIRECTORY / f"{'after' if (LOG_DIRECTORY / 'killed').exists() else 'before'}-{time.time_ns()}").touch()
    return result


class BlockingWorkerPool(workers.WorkerPool):
    """Waits for its workers to start, so that they get units on a machine of any speed."""

    def _start_workers(self):
        super()._start_workers()
        self._probe.result(timeout=120)


def open_backend(name, stack):
    if name == "dask":
        from distributed import Client

        options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        stack.enter_context(Client(local_directory=str(LOG_DIRECTORY), **options))
    if name == "ray":
        import ray
        from ray.util.joblib import register_ray

        stack.enter_context(ray.init(os.environ["RAY_ADDRESS"]))
        register_ray()
    stack.enter_context(parallel_config(name))


def fit_front(n_jobs):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (150, 3))
    y = np.maximum(X[:, 0] - X[:, 1], 0) * X[:, 2] + rng.normal(0, 0.3, 150)
    options = {"operators": ["+", "-", "*", ramp], "loss": pseudo_huber, "constraints": vgp.Constraints({"ramp": 2})}
    model = vgp.SymbolicRegressor(generations=70, max_size=20, random_state=0, n_jobs=n_jobs, **options).fit(X, y)
    return model.front_, list(model.losses_)


def main(backend_name):
    if backend_name != "ray":
        enable_loopback()
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    expected = fit_front(1)
    assert "ramp" in str(expected)
    workers._START_DELAY_SECONDS = workers._MIN_REMAINING_SECONDS = 0.0
    vgp.tasks.settings.WorkerPool, unit_runner.run_serialized_unit = BlockingWorkerPool, run_logged_unit
    with ExitStack() as stack:
        open_backend(backend_name, stack)
        assert fit_front(2) == expected


if __name__ == "__main__":
    main(sys.argv[1])
