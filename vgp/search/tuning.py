"""Constant optimization of a population on a sample of the rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vgp.arrays import Ints
from vgp.expressions import Store
from vgp.optimization.tuner import tune_in_batches
from vgp.search.algorithm import Problem
from vgp.search.sampling import subsample_problem

MAX_CYCLES = 100_000
MAX_ES_SIZE = 10_000
MAX_TUNING_ROWS = 1000


def tune_population(
    rng: np.random.Generator, problem: Problem, tune: Callable[..., tuple[NDArray[Any], ...]], store: Store, roots: Ints
) -> list[NDArray[Any]]:
    """Optimize the constants of trees on a sample of the rows, one batch of trees at a time.

    Parameters
    ----------
    rng : numpy.random.Generator
        Passed to `tune`.
    problem : Problem
        The data and the objective.
    tune : callable
        ``tune(rng, evaluator, objective, store, roots)``. It returns arrays with one entry per tree: the new roots,
        the losses, and optionally others.
    store : Store
        The store that holds the trees.
    roots : ndarray of int
        The trees to optimize.

    Returns
    -------
    list of ndarray
        The outputs of `tune` in the order of `roots`, with the losses computed on all rows.
    """
    sample = subsample_problem(problem, MAX_TUNING_ROWS)
    results = tune_in_batches(tune, rng, sample.evaluator, sample.objective, store, roots)
    if sample is not problem:
        results[1] = problem.evaluator.compute_losses(store, results[0], problem.objective)
    return results
