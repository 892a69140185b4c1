"""Brandejsky's Figs. 3-8: the cost of a solution by the population size and cycle count of the evolution strategy."""

from itertools import cycle

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vgp.reports.figures import COLORS, create_subplots
from vgp.reports.markdown import Row, format_cell
from vgp.studies.results import StudyResults

FACTORS = ("task.equation", "algorithm.es_cycles", "algorithm.es_size")

_METRIC_LABELS = {"cycles": "GP cycles", "evaluations": "fitness evaluations", "cpu_seconds": "CPU seconds"}
_FILE_NAMES = {"cycles": "figs-3-5-cycles.png", "evaluations": "evaluations.png", "cpu_seconds": "figs-6-8-time.png"}


def summarize_runs(runs: pl.DataFrame) -> StudyResults:
    """Tabulate and plot the mean GP cycles, evaluations and CPU time of each experimental condition."""
    rows = [_build_row(condition) for condition in runs.partition_by("equation", "es_cycles", "es_size")]
    title = "Means over the runs. A capped run contributes its cost at the cap, which makes the mean a lower bound (>)."
    return StudyResults({title: rows}, {name: _plot_metric(runs, metric) for metric, name in _FILE_NAMES.items()})


def _build_row(runs: pl.DataFrame) -> Row:
    capped_count = int((~runs["solved"]).sum())
    prefix = "> " if capped_count else ""
    return {
        "equation": runs["equation"][0],
        "ES cycles": runs["es_cycles"][0],
        "ES size": runs["es_size"][0],
        "capped": f"{capped_count} of {len(runs)}",
        **{label: prefix + format_cell(runs[metric].mean()) for metric, label in _METRIC_LABELS.items()},
    }


def _plot_metric(runs: pl.DataFrame, metric: str) -> Figure:
    equations = runs.partition_by("equation")
    ticks, sizes = (runs[column].unique().sort().to_list() for column in ("es_cycles", "es_size"))
    figure, axes = create_subplots(len(equations), sharey=True)
    for ax, equation_runs in zip(axes, equations, strict=True):
        _plot_equation(ax, equation_runs, metric, ticks, sizes)
    if metric == "cycles":  # 0 if the initial population contains a solution
        axes[0].set_yscale("symlog", linthresh=1, linscale=0.3)
    else:
        axes[0].set_yscale("log")
    axes[0].set_ylabel(_METRIC_LABELS[metric])
    axes[0].plot([], [], "^", color="grey", fillstyle="none", label="capped run")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    return figure


def _plot_equation(ax: Axes, runs: pl.DataFrame, metric: str, ticks: list[int], sizes: list[int]) -> None:
    for index, (size, color) in enumerate(zip(sizes, cycle(COLORS))):
        position = pl.col("es_cycles").replace_strict(ticks, range(len(ticks))) + 0.12 * (index - (len(sizes) - 1) / 2)
        size_runs = runs.filter(es_size=size).with_columns(position=position)
        means = size_runs.group_by("position").agg(pl.mean(metric)).sort("position")
        solved, capped = size_runs.filter(solved=True), size_runs.filter(solved=False)
        ax.plot(means["position"], means[metric], "_-", color=color, markersize=12, label=f"ES size {size}, mean")
        ax.plot(solved["position"], solved[metric], ".", color=color, alpha=0.45)
        ax.plot(capped["position"], capped[metric], "^", color=color, fillstyle="none")
    ax.set(title=f"{runs['equation'][0]}'", xlabel="ES cycles")
    ax.set_xticks(range(len(ticks)), map(str, ticks))
