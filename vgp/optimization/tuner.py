"""The interface of constant optimizers, and their batching."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vgp.arrays import Floats, Ints
from vgp.evaluation import Evaluator, Objective
from vgp.expressions import Store


class Tuner(ABC):
    @abstractmethod
    def tune(
        self, rng: np.random.Generator, evaluator: Evaluator, objective: Objective, store: Store, roots: Ints
    ) -> tuple[Ints, Floats]:
        """Return trees of the same structure with optimized constants, and their losses."""


def tune_in_batches(
    tune: Callable[..., tuple[NDArray[Any], ...]],
    rng: np.random.Generator,
    evaluator: Evaluator,
    objective: Objective,
    store: Store,
    roots: Ints,
) -> list[NDArray[Any]]:
    """Call `tune` on batches that fit a tape, and return each of its arrays in the order of `roots`."""
    order = np.argsort(store.size[roots], kind="stable")  # a batch is padded to the tree with the most constants
    batch_numbers = store.size[roots[order]].cumsum() // evaluator.max_tape_nodes
    batches = np.split(order, np.flatnonzero(np.diff(batch_numbers)) + 1)
    results = [tune(rng, evaluator, objective, store, roots[batch]) for batch in batches]
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    return [np.concatenate(parts)[inverse] for parts in zip(*results, strict=True)]
