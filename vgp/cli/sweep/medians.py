"""Medians over the seeds of each configuration in a sweep, as a table and a plot."""

import math
from collections.abc import Hashable, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from vgp.cli.results import save_rows
from vgp.cli.sweep.formulas import format_formula_frequencies
from vgp.cli.sweep.jobs import SweepJob, find_varied_keys
from vgp.reports.figures import COLORS, create_subplots, save_figure
from vgp.reports.markdown import format_cell, format_markdown_table

# Configurations are ranked by the first metric that every job has. The default loss differs between algorithms.
_RANKING_METRICS = ("test.r2", "test.accuracy", "test.rmse", "train.r2", "train.accuracy", "validation_loss")
MINIMIZED_METRICS = ("test.rmse", "validation_loss", "size", "seconds")
_PROBLEM_KEYS = ("data", "target", "task")  # scores are comparable only between jobs that agree in these
_CONFIDENCE = 0.95
MAX_DISPLAYED_GROUPS = 30
_MAX_GROUPS_WITH_FORMULAS = 4


class MedianInterval(NamedTuple):
    """A sample median, and a confidence interval with its exact coverage probability."""

    median: float
    low: float
    high: float
    confidence: float


class JobGroup(NamedTuple):
    """The jobs that differ only in `seed`."""

    varied_config: dict[str, Any]
    jobs: list[SweepJob]
    samples: dict[str, list[float]]  # by metric, from the finished jobs

    @property
    def label(self) -> str:
        values = {key: value for key, value in self.varied_config.items() if value is not None}
        if "data" in values:
            values["data"] = Path(values["data"]).name
        return " ".join(f"{key}={format_cell(value)}" for key, value in values.items()) or "defaults"

    @property
    def method_label(self) -> str:
        """The label without the keys that define the problem."""
        return _format_config({k: v for k, v in self.varied_config.items() if k not in _PROBLEM_KEYS}) or "defaults"

    def get_samples_by_seed(self, metric: str) -> dict[Hashable, float]:
        seeds = [job.flat_config.get("seed") for job in self.jobs if job.result]
        return dict(zip(seeds, self.samples[metric], strict=True))


def split_by_problem(groups: Sequence[JobGroup]) -> dict[str, list[JobGroup]]:
    """Return `groups` by the label of their data, target and task, which is empty if those do not vary."""
    problems: dict[str, list[JobGroup]] = {}
    directories = {Path(group.varied_config.get("data") or "").parent for group in groups}
    for group in groups:
        config = {key: value for key, value in group.varied_config.items() if key in _PROBLEM_KEYS}
        if config.get("data") and len(directories) == 1:
            config["data"] = Path(config["data"]).name
        problems.setdefault(_format_config(config), []).append(group)
    return problems


def format_plot_label(label: str) -> str:
    """Return `label` shortened, and in ASCII because fonts lack many glyphs."""
    return label[:100].encode("ascii", "replace").decode()


def _format_config(config: dict[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in config.items() if value is not None)


def compute_median_interval(values: Sequence[float]) -> MedianInterval:
    """Return the median of `values` and its distribution-free 95% interval between two order statistics.

    With fewer than six values no interval reaches 95%, and the result is their range.
    """
    ordered, count = sorted(values), len(values)
    rank, tail_count = 0, 1  # the interval misses on one side with probability tail_count / 2**count
    while 2 * (next_tail_count := tail_count + math.comb(count, rank + 1)) / 2**count <= 1 - _CONFIDENCE:
        rank, tail_count = rank + 1, next_tail_count
    return MedianInterval(median(ordered), ordered[rank], ordered[-1 - rank], 1 - 2 * tail_count / 2**count)


def write_medians(directory: Path, jobs: Sequence[SweepJob]) -> list[JobGroup]:
    """Write medians.csv and summary.png to `directory`, print the best configurations, and return all, best first."""
    results = [job.flat_result for job in jobs if job.result]
    score = next((name for name in _RANKING_METRICS if all(_has_metric(result, name) for result in results)), None)
    if score is None:
        return []
    metrics = [name for name in (score, "size", "seconds") if all(name in result for result in results)]
    groups = _group_jobs(jobs, metrics)
    groups.sort(key=lambda group: median(group.samples[score]), reverse=score not in MINIMIZED_METRICS)
    save_rows(directory / "medians.csv", [_build_csv_row(group) for group in groups])
    print(f"Medians, best first, with {_CONFIDENCE:.0%} intervals (or the range, below six jobs):\n")
    print(format_markdown_table([_build_terminal_row(group) for group in groups[:MAX_DISPLAYED_GROUPS]]), end="\n\n")
    for group in groups[:_MAX_GROUPS_WITH_FORMULAS]:
        if lines := format_formula_frequencies(group.jobs):
            print(f"Formulas found with {group.label}, grouped by structure:\n", *lines, "", sep="\n")
    _plot_medians(directory / "summary.png", groups[:MAX_DISPLAYED_GROUPS], metrics)
    return groups


def _has_metric(result: dict[str, Any], name: str) -> bool:
    """Return whether `result` has the metric `name`. R2 is undefined for a constant target, such as a single row."""
    split, _, metric = name.partition(".")
    is_undefined = metric == "r2" and result.get(name) is None and result.get(f"{split}.rmse") is not None
    return name in result and not is_undefined


def _group_jobs(jobs: Sequence[SweepJob], metrics: list[str]) -> list[JobGroup]:
    keys = [key for key in find_varied_keys(jobs) if key != "seed"]
    groups: dict[str, list[SweepJob]] = {}
    for job in jobs:
        groups.setdefault(repr([job.flat_config.get(key) for key in keys]), []).append(job)
    return [
        JobGroup(
            {key: group[0].flat_config.get(key) for key in keys},
            group,
            {name: [_get_metric(job, name) for job in group if job.result] for name in metrics},
        )
        for group in groups.values()
        if any(job.result for job in group)
    ]


def _get_metric(job: SweepJob, name: str) -> float:
    """Return the metric. A non-finite one (null in JSON) is the worst value, since omitting it biases the median."""
    worst = math.inf if name in MINIMIZED_METRICS else -math.inf
    return worst if job.flat_result[name] is None else float(job.flat_result[name])


def _build_csv_row(group: JobGroup) -> dict[str, Any]:
    row = {**group.varied_config, "jobs": len(group.jobs)}
    for name, values in group.samples.items():
        center, low, high, confidence = compute_median_interval(values)
        row |= {"finished": len(values), "confidence": confidence}
        row |= {name: center, f"{name} low": low, f"{name} high": high}
    return row


def _build_terminal_row(group: JobGroup) -> dict[str, Any]:
    row = {"setting": group.label}
    for name, values in group.samples.items():
        center, low, high, _ = compute_median_interval(values)
        row |= {"finished": f"{len(values)} of {len(group.jobs)}", name: f"{center:.4g} ({low:.4g} to {high:.4g})"}
    return row


def _plot_medians(path: Path, groups: list[JobGroup], metrics: list[str]) -> None:
    labels = [format_plot_label(group.label) for group in groups]
    width = 8 + 0.08 * max(map(len, labels))
    figure, axes = create_subplots(len(metrics), 1.2 + 0.3 * len(groups), width, sharey=True)
    for ax, name in zip(axes, metrics, strict=True):
        for index, group in enumerate(groups):
            center, low, high, _ = compute_median_interval(values := group.samples[name])
            ax.plot(values, [index] * len(values), "|", color="grey", alpha=0.6)
            ax.plot([low, high], [index, index], color=COLORS[0], linewidth=2)
            ax.plot(center, index, "o", color=COLORS[0])
        ax.set(xlabel=name, ylim=(len(groups) - 0.5, -0.5))
    axes[0].set_yticks(range(len(groups)), labels, parse_math=False)
    figure.suptitle("Each job, and the median with its interval")
    save_figure(path, figure)
