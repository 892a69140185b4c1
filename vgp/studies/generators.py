"""Brandejsky's Fig. 2: the effect of the random number generators of the GP and of the evolution strategy (ES)."""

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from scipy.stats import friedmanchisquare

from vgp.reports.figures import create_subplots
from vgp.reports.markdown import Row
from vgp.studies.results import StudyResults

FACTORS = ("algorithm.gp_generator", "algorithm.es_generator")

_COMPONENTS = {"gp_generator": "GP", "es_generator": "ES"}


def summarize_runs(runs: pl.DataFrame) -> StudyResults:
    """Tabulate and plot the mean GP cycles by generator, and test for a difference among the generators."""
    means: list[Row] = [
        {"generator": name}
        | {f"in the {component}": _compute_mean_cycles(runs, **{key: name}) for key, component in _COMPONENTS.items()}
        for name in sorted({*runs["gp_generator"], *runs["es_generator"]})
    ]
    capped = f"{(~runs['solved']).sum()} of {len(runs):,} runs were capped, and contribute their cycles at the cap."
    tables: dict[str, list[Row]] = {
        f"Mean GP cycles, over the seeds and the other component's generators. {capped}": means,
        "Friedman's test of a difference among the generators, with the seeds as blocks.": [
            {"component": component, "p": _compute_friedman_p(runs, key)} for key, component in _COMPONENTS.items()
        ],
    }
    return StudyResults(tables, {"fig-2-generators.png": _plot_heatmap(runs)})


def _compute_mean_cycles(runs: pl.DataFrame, **generators: str) -> float | None:
    cycles = runs.filter(**generators)["cycles"].to_numpy()
    return float(cycles.mean()) if len(cycles) else None


def _compute_friedman_p(runs: pl.DataFrame, key: str) -> float | None:
    """Return the p-value. Runs with equal `seed` and `key` share a random stream, so they form one observation."""
    means = runs.pivot(key, index="seed", values="cycles", aggregate_function="mean").drop("seed").drop_nulls()
    cycles = means.to_numpy()
    is_testable = means.width >= 3 and np.ptp(cycles, axis=1).any()
    return float(friedmanchisquare(*cycles.T).pvalue) if is_testable else None


def _plot_heatmap(runs: pl.DataFrame) -> Figure:
    rows, columns = (runs[key].unique().sort().to_list() for key in _COMPONENTS)
    cells = [[_compute_mean_cycles(runs, gp_generator=gp, es_generator=es) for es in columns] for gp in rows]
    means, capped = np.array(cells, float), set(runs.filter(solved=False).select(*_COMPONENTS).iter_rows())
    figure, (ax,) = create_subplots(1, height=4.4, width=6.4)
    ax.imshow(means, cmap="Blues", vmin=0, vmax=1.6 * np.nanmax(means), aspect="auto")
    for row, column in np.argwhere(np.isfinite(means)):
        prefix = ">" if (rows[row], columns[column]) in capped else ""
        ax.text(column, row, f"{prefix}{means[row, column]:.1f}", ha="center", va="center", fontsize=8)
    ax.set(title="Mean GP cycles (> with capped runs)", xlabel="generator of the ES", ylabel="generator of the GP")
    ax.set_xticks(range(len(columns)), columns, rotation=45, ha="right")
    ax.set_yticks(range(len(rows)), rows)
    return figure
