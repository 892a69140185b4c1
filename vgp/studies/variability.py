"""Brandejsky's Table 1: the variance among repeated runs with one seed."""

import polars as pl

from vgp.reports.markdown import Row
from vgp.studies.results import StudyResults

FACTORS = ("algorithm.gp_generator", "algorithm.es_generator", "algorithm.es_cycles", "task.equation", "task.repeat")


def summarize_runs(runs: pl.DataFrame) -> StudyResults:
    """Tabulate the variance of the GP cycles among repeats, and whether the repeats are identical."""
    rows = [_build_row(condition) for condition in runs.partition_by("gp_generator", "es_generator", "es_cycles")]
    title = (
        "Variance of the GP cycles among repeats of one seed. Repeats are identical if their evaluation counts, final"
        " errors and formulas are equal."
    )
    return StudyResults({title: rows}, {})


def _build_row(runs: pl.DataFrame) -> Row:
    repeats = runs.group_by("equation", "seed", maintain_order=True).agg(
        variance=pl.var("cycles"),
        is_identical=pl.struct("evaluations", "sse", "formula").n_unique() == 1,
        is_repeated=pl.len() > 1,
    )
    return {
        "generator": " and ".join(dict.fromkeys((runs["gp_generator"][0], runs["es_generator"][0]))),
        "ES cycles": runs["es_cycles"][0],
        **dict(repeats.group_by("equation", maintain_order=True).agg(pl.mean("variance")).iter_rows()),
        "identical": ("yes" if repeats["is_identical"].all() else "no") if repeats["is_repeated"].all() else None,
        "capped": f"{(~runs['solved']).sum()} of {len(runs)}",
    }
