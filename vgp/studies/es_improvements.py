"""Brandejsky's Fig. 1: how often an offspring replaces a member of each individual's evolution strategy (ES)."""

import numpy as np
import polars as pl

from vgp.arrays import Floats
from vgp.reports.figures import COLORS, create_subplots
from vgp.reports.markdown import Row
from vgp.studies.results import StudyResults

FACTORS = ()

_QUARTILE_LABELS = ("best quarter", "second", "third", "worst quarter")


def summarize_runs(runs: pl.DataFrame) -> StudyResults:
    """Tabulate and plot the mean number of ES improvements by GP cycle and by the parent's rank."""
    histories = [np.array(history) for history in runs["improvements"].to_list()]
    # Shape (runs, cycles, ranks), padded with NaN because solved runs end early.
    counts = np.full((len(histories), max(map(len, histories)), histories[0].shape[1]), np.nan)
    for padded, history in zip(counts, histories, strict=True):
        padded[: len(history)] = history
    means = np.nanmean(counts, axis=0)
    cycles = range(len(means))
    rows = [_build_row(counts, span) for span in (cycles[:1], cycles[1:4], cycles[4:10], cycles[10:]) if span]

    figure, (cycle_ax, rank_ax) = create_subplots(2, height=2.8, sharey=True)
    rank_ax.plot(np.arange(means.shape[1]) + 1, means[1:].mean(axis=0) if len(means) > 1 else means[0], COLORS[0])
    rank_ax.set(xlabel="rank of the parent, over all cycles")
    cycle_ax.plot(np.arange(means.size) / means.shape[1], means.ravel(), color=COLORS[0], linewidth=0.4)
    cycle_ax.set(xlabel="GP cycle; within each, from best to worst", xticks=range(0, len(means) + 1, 2))
    cycle_ax.set(ylabel="mean improvements", xlim=(0, len(means)), ylim=(0, None))
    cycle_ax.grid(axis="x", alpha=0.4)
    title = f"Improvements in one ES, by the parent's rank: means over {len(runs)} runs. Cycle 0 has no parents."
    return StudyResults({title: rows}, {"fig-1-improvements.png": figure})


def _build_row(counts: Floats, cycles: range) -> Row:
    quartiles = np.array_split(np.nanmean(counts[:, cycles], axis=(0, 1)), len(_QUARTILE_LABELS))
    means = {label: float(ranks.mean()) for label, ranks in zip(_QUARTILE_LABELS, quartiles, strict=True) if len(ranks)}
    return {"GP cycles": f"{cycles[0]}-{cycles[-1]}" if len(cycles) > 1 else cycles[0], **means}
