"""The summary of a sweep. It is built from the jobs' files, so it does not depend on where or when they ran."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vgp.cli.results import save_rows
from vgp.cli.sweep.convergence import write_convergence
from vgp.cli.sweep.jobs import SweepJob, find_varied_keys, read_jobs
from vgp.cli.sweep.medians import write_medians
from vgp.cli.sweep.paired_tests import write_paired_tests
from vgp.cli.sweep.pareto import write_merged_fronts
from vgp.cli.sweep.study import write_study_results
from vgp.errors import require
from vgp.formatting import format_count

SUMMARY_FILES: tuple[str, ...] = ("summary.csv", "summary.png", "medians.csv", "front.csv", "runs.csv", "tables.md")
SUMMARY_FILES += ("tests.csv", "convergence.csv", "convergence.png")
_METADATA_PREFIXES = ("config.", "fingerprints.")


def summarize_sweep(directory: Path) -> list[SweepJob]:
    """Write and print the summary of the jobs in `directory`, and return those that failed."""
    if not (jobs := read_jobs(directory)):
        return []
    keys, finished_jobs = find_varied_keys(jobs), [job for job in jobs if job.result]
    save_rows(directory / "summary.csv", [_build_summary_row(job, keys) for job in jobs])
    print(f"\n{len(finished_jobs):,} of {format_count(len(jobs), 'job')} finished. The summary is in {directory}\n")
    for job in jobs:
        if not job.result:
            print(f"{job.status.capitalize()}: {' '.join(job.overrides)}\n  in {job.directory}")
            print(f"  {job.error_message}\n" if job.failure else "")
    studies = {job.flat_config.get("task.study") for job in finished_jobs}
    require(len(studies) <= 1, f"{directory} contains different experiments. Give each its own hydra.sweep.dir.")
    if any(studies):
        write_study_results(directory, str(studies.pop()), finished_jobs)
    elif finished_jobs:
        if groups := write_medians(directory, jobs):
            write_paired_tests(directory / "tests.csv", groups)
            write_convergence(directory, groups)
        write_merged_fronts(directory / "front.csv", finished_jobs)
    return [job for job in jobs if job.failure]


def _build_summary_row(job: SweepJob, keys: Sequence[str]) -> dict[str, Any]:
    scalars = {
        name: value
        for name, value in job.flat_result.items()
        if isinstance(value, int | float | str) and not name.startswith(_METADATA_PREFIXES) and name not in keys
    }
    varied_config = {key: job.flat_config.get(key) for key in keys}
    return {"job": job.directory.name, "status": job.status, **varied_config, "error": job.error_message, **scalars}
