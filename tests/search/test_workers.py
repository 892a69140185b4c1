"""Searches on real worker processes: local ones, and those of Dask and Ray clusters."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from command_line import read_result, start_process, wait_until
from namespaces import REQUIRES_RAY, get_namespace_prefix, get_ray_prefix

from vgp.storage import load_checkpoint

pytestmark = pytest.mark.slow
OVERRIDES = ("data=lab.csv", "max_size=15", "checkpoint_seconds=0.2", "report=false", "refit=false", "seed=0")


@pytest.mark.parametrize("backend", ["loky", "dask", pytest.param("ray", marks=REQUIRES_RAY)])
def test_a_killed_worker_does_not_change_the_result(tmp_path, backend):
    prefix = get_ray_prefix() if backend == "ray" else get_namespace_prefix()
    command = [*prefix, sys.executable, Path(__file__).parents[1] / "cluster_search.py", backend]
    outcome = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    assert (tmp_path / "killed").exists()
    assert len(list(tmp_path.glob("after-*"))) > 2  # more than were running at the time


def read_generation(directory):
    path = directory / "checkpoint.npz"
    return load_checkpoint(path).runs["y"].generation if path.exists() else -1


def count_workers(parent_pid):
    count = 0
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # the process has exited
            is_child = f"PPid:\t{parent_pid}\n" in (path / "status").read_text()
            count += is_child and b"LokyProcess" in (path / "cmdline").read_bytes()
    return count


def start_parallel_search(directory):
    a, b, noise = np.random.default_rng(0).uniform(1, 3, (3, 100))
    table = np.column_stack((a, b, a * b + noise))
    np.savetxt(directory / "lab.csv", table, delimiter=",", header="a,b,y", comments="")
    # A shell starts background jobs with SIGINT ignored.
    options = {"process_group": 0, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    process = start_process(directory, *OVERRIDES, "n_jobs=2", "generations=9999", "hydra.run.dir=run", **options)
    wait_until(lambda: count_workers(process.pid) == 2, process)
    return process


def test_workers_exit_if_the_search_is_killed_before_their_first_call(tmp_path):
    process = start_parallel_search(tmp_path)
    process.kill()
    process.communicate(timeout=60)  # every child holds the pipes open until it exits
    assert process.returncode == -signal.SIGKILL


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_process_and_resumes_to_the_serial_result(run_cli, tmp_path, signal_number):
    process = start_parallel_search(tmp_path)
    wait_until(lambda: read_generation(tmp_path / "run") > 80, process)
    if signal_number == signal.SIGINT:
        os.killpg(process.pid, signal_number)  # as a terminal does
    else:
        process.kill()
    _, stderr = process.communicate(timeout=60)  # every child holds the pipes open until it exits
    if signal_number == signal.SIGINT:
        assert (process.returncode, "Traceback" in stderr, "restarts" in stderr) == (130, False, False), stderr
    budget = f"generations={read_generation(tmp_path / 'run') + 10}"
    assert not run_cli("resume=run", "n_jobs=1", budget).error
    assert not run_cli(*OVERRIDES, "hydra.run.dir=serial", budget).error
    assert read_result(tmp_path / "run")["front"] == read_result(tmp_path / "serial")["front"]
