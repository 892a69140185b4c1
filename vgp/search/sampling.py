"""Row subsampling of a problem."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.random_streams import sample_row_indices
from vgp.search.algorithm import Problem

INITIAL_SAMPLE_ROWS = 1000  # the size of the sample that `terms` and `form` start on
MAX_REFIT_ROWS = 1_000_000  # of the final refit of the constants, which cannot be cancelled
_CHECKED_ROWS_PER_GENERATION = 25_000
_MAX_RELATIVE_VARIANCE = 0.1  # of a sample's estimate of a sum; at this value about ten sampled rows decide it
_MAX_IMPORTANCE_FRACTION = 0.3  # of a sample, for the rows that dominate one sum


def subsample_problem(problem: Problem, max_rows: int | None) -> Problem:
    """Restrict a problem to a random sample of its rows, weighted so that its loss is unbiased.

    Parameters
    ----------
    problem : Problem
        The problem to sample. The result is stored in its `cache`.
    max_rows : int or None
        The size of the sample, or None for all rows. With `problem.seed`, it determines which rows are drawn.

    Returns
    -------
    Problem
        `problem` itself if it has no more than `max_rows` rows.
    """
    if max_rows is None or len(problem.X) <= max_rows:
        return problem
    if (key := ("subsample", max_rows)) not in problem.cache:
        rows, probabilities = draw_rows(len(problem.X), max_rows, problem.row_importance, [problem.seed, max_rows])
        X, objective = np.asfortranarray(problem.X[rows]), problem.objective.select_rows(rows, probabilities)
        problem.cache[key] = replace(problem, X=X, objective=objective, row_importance=None, cache={})
    sample: Problem = problem.cache[key]
    return sample


def is_check_within_budget(problem: Problem, generation: int) -> bool:
    """Return whether a pass over all rows costs little next to the `generation` steps on samples so far."""
    return len(problem.X) <= _CHECKED_ROWS_PER_GENERATION * generation


def is_sum_estimable(values: Floats, importance: Floats | None = None) -> bool:
    """Return whether an initial sample drawn by `importance` estimates the sum of non-negative `values` precisely."""
    probabilities = INITIAL_SAMPLE_ROWS * (1 / len(values) if importance is None else importance / importance.sum())
    relative_variance = np.sum(np.square(values / values.sum()) * (1 / np.minimum(probabilities, 1) - 1))
    return bool(relative_variance <= _MAX_RELATIVE_VARIANCE)


def compute_row_importance(summands: Iterable[Floats]) -> Floats | None:
    """Return relative inclusion probabilities that favor the rows that dominate the sum of any of `summands`.

    The result is None, which stands for a uniform sample, if `summands` is empty.
    """
    fractions = None
    for values in summands:
        fractions = np.fmax(0.0 if fractions is None else fractions, values / values.sum())
    if fractions is None:
        return None
    importance: Floats = 1 / len(fractions) + _MAX_IMPORTANCE_FRACTION * fractions / max(1.0, fractions.sum() / 3)
    return importance


@np.errstate(all="ignore")
def compute_rarity_importance(columns: Iterable[Floats]) -> Floats | None:
    """Return the row importance for those of `columns` whose variance a few rows decide, such as a rare flag."""

    def compute_squared_deviations(values: Floats) -> Floats:
        deviations = np.asarray(values, np.float64) - np.mean(values)
        return np.square(deviations / max(deviations.max(), -deviations.min()))

    summands = map(compute_squared_deviations, columns)
    return compute_row_importance(
        values for values in summands if not np.isnan(values[0]) and not is_sum_estimable(values)
    )


def oversample_rare_rows(problem: Problem) -> Problem:
    """Return `problem` with samples that include the rows with a rare value of an input or of the target."""
    if len(problem.X) <= INITIAL_SAMPLE_ROWS:
        return problem
    importance = compute_rarity_importance([problem.objective.target, *problem.X.T])
    return problem if importance is None else replace(problem, row_importance=importance, cache={})


def draw_rows(
    row_count: int, sample_size: int, importance: Floats | None, seed: int | list[int] = 0
) -> tuple[Ints, Floats | float]:
    """Return sorted row indices and their relative inclusion probabilities, by priority sampling if not uniform."""
    if importance is None:
        return sample_row_indices(row_count, sample_size, seed), 1.0
    keys = np.random.default_rng(seed).random(len(importance)) / importance
    order = np.argpartition(keys, sample_size)
    rows = np.sort(order[:sample_size])
    return rows, np.minimum(importance[rows] * keys[order[sample_size]], 1)
