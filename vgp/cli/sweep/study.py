"""Write the tables and figures of a paper's study from the jobs of its sweep."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import polars as pl

from vgp.cli.results import save_table
from vgp.cli.sweep.jobs import SweepJob, find_varied_keys
from vgp.errors import require
from vgp.reports.figures import save_figure
from vgp.reports.markdown import format_markdown_table
from vgp.storage.files import write_atomically

_REPLICATION_KEYS = ("seed", "task.runs", "task.standard_runs")  # these only add runs to an experimental condition


def write_study_results(directory: Path, name: str, jobs: Sequence[SweepJob]) -> None:
    """Write runs.csv, tables.md and the figures of the study `name` to `directory`, and print the tables.

    Raises
    ------
    InputError
        If `jobs` differ in a key that is not a factor of the study, or contain no runs.
    """
    study = import_module(f"vgp.studies.{name}")
    confounders = [key for key in find_varied_keys(jobs) if key not in (*study.FACTORS, *_REPLICATION_KEYS)]
    message = f"The jobs in {directory} differ in {', '.join(confounders)}, which the study's tables do not show."
    require(not confounders, f"{message} Give each value its own hydra.sweep.dir.")
    columns = {key.rpartition(".")[2]: key for key in study.FACTORS}
    records = [
        {column: job.flat_config[key] for column, key in columns.items()} | run
        for job in jobs
        for run in job.flat_result["runs"]
    ]
    require(records, f"The jobs in {directory} contain no runs.")
    run_key = [*columns, "seed"]
    runs = pl.DataFrame(records, infer_schema_length=None).unique(run_key, keep="first").sort(run_key)
    save_table(directory / "runs.csv", {column.name: column for column in runs if not column.dtype.is_nested()})
    tables, figures = study.summarize_runs(runs)
    text = "\n".join(f"{title}\n\n{format_markdown_table(rows)}\n" for title, rows in tables.items())
    if any(job.flat_config.get("task.stand_in") and not job.flat_config["data"] for job in jobs):
        text = f"These runs used synthetic data instead of the paper's problems.\n\n{text}"
    write_atomically(directory / "tables.md", text.encode())
    print(text)
    for file_name, figure in figures.items():
        save_figure(directory / file_name, figure)
