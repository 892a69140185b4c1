"""Chu & Nguyen's Tables III and IV: the CPU time and peak memory of a run with each evaluator."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from scipy.stats import wilcoxon

from vgp.arrays import Floats
from vgp.reports.figures import COLORS, create_subplots
from vgp.reports.markdown import Row, format_cell
from vgp.studies.results import StudyResults
from vgp.studies.uci import PROBLEMS

FACTORS = ("task.problem", "algorithm.evaluator")

_EVALUATORS = ("standard", "caching", "vectorized", "shared")
_PROBLEM_NUMBERS = {name: number for number, name in enumerate(PROBLEMS, 1)}


def summarize_runs(runs: pl.DataFrame) -> StudyResults:
    """Tabulate the time and memory of each evaluator on each problem, and plot the time by generation."""
    problems = sorted(runs.partition_by("problem"), key=lambda problem: _PROBLEM_NUMBERS[problem["problem"][0]])
    budgets = runs.group_by("evaluator", maintain_order=True).agg(pl.n_unique("seed"), pl.max("generations"))
    tables: dict[str, Sequence[Row]] = {
        "Runs and generations on each problem.": budgets.rename({"seed": "runs"}).to_dicts(),
        "Table III: mean CPU seconds of a run.": [
            _aggregate_by_evaluator(problem, pl.mean("cpu_seconds")) for problem in problems
        ],
        "Table IV: peak megabytes of the run with the largest trees.": [
            _aggregate_by_evaluator(problem, pl.max("peak_megabytes")) for problem in problems
        ],
        "Ratios of mean times on the seeds and generations that both ran, with Wilcoxon's signed-rank p.": [
            _compare_evaluators(problem) for problem in problems
        ],
    }
    return StudyResults(tables, {"time-by-generation.png": _plot_cumulative_time(runs)})


def _format_problem_label(runs: pl.DataFrame) -> str:
    return f"F{_PROBLEM_NUMBERS[runs['problem'][0]]} {runs['problem'][0]}"


def _aggregate_by_evaluator(runs: pl.DataFrame, aggregate: pl.Expr) -> Row:
    row = {"problem": _format_problem_label(runs), "rows": runs["rows"][0]}
    for name in _EVALUATORS:
        if len(evaluator_runs := runs.filter(evaluator=name)):
            generations = evaluator_runs["generations"][0]
            suffix = f" (to generation {generations})" if generations < runs["generations"].max() else ""
            row[name + suffix] = evaluator_runs.select(aggregate).item()
    return row


def _compare_evaluators(runs: pl.DataFrame) -> Row:
    row = {"problem": _format_problem_label(runs)}
    for slow, fast in combinations(_EVALUATORS, 2):
        if len(pairs := _get_paired_seconds(runs, slow, fast)):
            suffix = f" (p {wilcoxon(*pairs.T).pvalue:.1g})" if len(pairs) > 1 else ""
            row[f"{slow} / {fast}"] = format_cell(float(pairs[:, 0].mean() / pairs[:, 1].mean())) + suffix
    return row


def _get_paired_seconds(runs: pl.DataFrame, *evaluators: str) -> Floats:
    """Return the CPU seconds of two evaluators, of shape (seeds, 2), at the last generation that both reached."""
    first, second = (runs.filter(evaluator=name).select("seed", "cpu_seconds_by_generation") for name in evaluators)
    return np.array([list(zip(*times, strict=False))[-1] for _, *times in first.join(second, "seed").iter_rows()])


def _plot_cumulative_time(runs: pl.DataFrame) -> Figure:
    figure, (ax,) = create_subplots(1, width=6.4)
    for name, color in zip(_EVALUATORS, COLORS, strict=False):
        if seconds := runs.filter(evaluator=name)["cpu_seconds_by_generation"].to_list():
            ax.plot(np.mean(list(zip(*seconds, strict=False)), axis=1), color=color, label=name)
    ax.set(xlabel="generation", ylabel="cumulative CPU seconds, mean of all runs", yscale="log")
    ax.legend(frameon=False)
    return figure
