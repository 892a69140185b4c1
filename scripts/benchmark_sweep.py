"""Measure the overhead of a sweep per job and per sweep, by a linear fit to two sweep sizes."""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

JOB_OVERRIDES = ("algorithm=gp", "generations=3", "progress=false")
SMALL_JOB_COUNT, LARGE_JOB_COUNT = 2, 22


def measure_overhead(job_count, *arguments):
    """Return the wall-clock seconds that a sweep of `job_count` jobs spends outside its searches."""
    with TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "vgp", "-m", f"seed=range({job_count})", f"hydra.sweep.dir={directory}"]
        start = perf_counter()
        subprocess.run([*command, *JOB_OVERRIDES, *arguments], check=True, capture_output=True)
        wall_seconds = perf_counter() - start
        results = [json.loads(path.read_bytes()) for path in Path(directory).glob("*/result.json")]
        return wall_seconds - sum(result["seconds"] for result in results)


if __name__ == "__main__":
    for report in ("report=true", "report=false"):
        small_overhead, large_overhead = (
            measure_overhead(job_count, report) for job_count in (SMALL_JOB_COUNT, LARGE_JOB_COUNT)
        )
        per_job = (large_overhead - small_overhead) / (LARGE_JOB_COUNT - SMALL_JOB_COUNT)
        per_sweep = small_overhead - SMALL_JOB_COUNT * per_job
        print(f"{report}: {per_job:.3f} s per job and {per_sweep:.2f} s per sweep")
