"""Start `python -m vgp`, create its input and read its output. The `run_cli` fixture runs it in-process."""

import json
import subprocess
import sys
import time

import numpy as np

FAST_OVERRIDES = ("algorithm=gp", "algorithm.population=60", "generations=4", "report=false")


def write_table(path, names=("a", "b", "y"), row_count=60, seed=0):
    a, b = np.random.default_rng(seed).uniform(1, 3, (2, row_count))
    header = ",".join(f'"{name}"' for name in names)
    table = np.column_stack((a, b, a * b + np.sqrt(a) / 3))
    np.savetxt(path, table, delimiter=",", header=header, comments="", encoding="utf-8")
    return table


def read_result(directory):
    return json.loads((directory / "result.json").read_bytes())


def start_process(directory, *arguments, **options):
    command = [sys.executable, "-m", "vgp", *arguments]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.Popen(command, cwd=directory, text=True, **streams)


def wait_until(condition, process):
    deadline = time.monotonic() + 60
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline, "The condition was not met within 60 s."
        time.sleep(0.01)
