"""Wilcoxon signed-rank tests between the configurations of a sweep."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import scipy

from vgp.cli.results import save_rows
from vgp.cli.sweep.medians import MAX_DISPLAYED_GROUPS, MINIMIZED_METRICS, JobGroup, split_by_problem
from vgp.reports.markdown import format_markdown_table

_ALL_PROBLEMS = "all, paired by data"
_TIE_TOLERANCE = 1e-9  # relative; scores that differ by rounding are a tie
_MAX_PRINTED_ROWS = 10

type Samples = Mapping[Hashable, float]  # by the key on which two samples are paired


def write_paired_tests(path: Path, groups: Sequence[JobGroup]) -> None:
    """Write a test for each metric and each pair of the ranked `groups` to the CSV file `path`, and print the first."""
    problems, metrics, rows = split_by_problem(groups), list(groups[0].samples), list[dict[str, Any]]()
    for metric in metrics:
        by_problem = {
            problem: {group.method_label: group.get_samples_by_seed(metric) for group in members}
            for problem, members in problems.items()
        }
        medians: dict[str, dict[Hashable, float]] = {}
        for problem, samples in by_problem.items():
            for label, values in samples.items():
                medians.setdefault(label, {})[problem] = median(values.values())
        tests = [
            {"data": problem, "metric": metric, **test}
            for problem, samples in [(_ALL_PROBLEMS, medians), *by_problem.items()]
            for test in _compare_pairs(samples, metric in MINIMIZED_METRICS)
        ]
        adjusted = adjust_p_values([test["p"] for test in tests])
        rows += [test | {"adjusted p": p} for test, p in zip(tests, adjusted, strict=True)]
    if not rows:
        return
    save_rows(path, rows)
    hidden_columns = {"metric", "p", *["data"] * (len(problems) == 1)}
    shown = [row for row in rows if row["metric"] == metrics[0]][:_MAX_PRINTED_ROWS]
    print(f"Paired Wilcoxon signed-rank tests of {metrics[0]}, with Holm's adjustment:\n")
    print(
        format_markdown_table([{k: v for k, v in row.items() if k not in hidden_columns} for row in shown]), end="\n\n"
    )


def compare_samples(first: Sequence[float], second: Sequence[float], is_minimized: bool) -> dict[str, Any]:
    """Return the wins, ties and losses of `first`, the median of `first - second` and the two-sided p-value."""
    pairs = zip(first, second, strict=True)
    differences = np.array([0.0 if math.isclose(a, b, rel_tol=_TIE_TOLERANCE) else a - b for a, b in pairs])
    gains = np.nan_to_num(differences[differences != 0]) * (-1 if is_minimized else 1)  # infinity ranks highest
    return {
        "wins": int(np.count_nonzero(gains > 0)),
        "ties": len(differences) - len(gains),
        "losses": int(np.count_nonzero(gains < 0)),
        "median difference": median(differences.tolist()),
        "p": float(scipy.stats.wilcoxon(gains).pvalue) if len(gains) > 1 else 1.0,
    }


def adjust_p_values(p_values: Sequence[float]) -> list[float]:
    """Return Holm's adjustment of `p_values`, which bounds the probability of any false rejection among them."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(p_values), 0, -1))
    return list(np.minimum(adjusted, 1).tolist())


def _compare_pairs(samples: Mapping[str, Samples], is_minimized: bool) -> Iterator[dict[str, Any]]:
    """Yield a test for each pair among the first `samples` that have at least two keys in common."""
    for first, second in combinations(list(samples)[:MAX_DISPLAYED_GROUPS], 2):
        keys = [key for key in samples[first] if key in samples[second]]
        if len(keys) > 1:
            values = ([samples[label][key] for key in keys] for label in (first, second))
            yield {"first": first, "second": second, **compare_samples(next(values), next(values), is_minimized)}
