"""The interfaces through which the rest of vgp evaluates trees."""

from typing import Protocol

import numpy as np

from vgp.arrays import Array, Floats, Ints, Mask
from vgp.evaluation.context import ExecutionContext
from vgp.evaluation.objective import Objective
from vgp.expressions import Store
from vgp.operators.losses import LossFunction


class Tape(Protocol):
    """A batch of trees as functions of their constants. Each occurrence of a constant is one parameter."""

    context: ExecutionContext
    constants: Floats  # the value of each parameter in the store, ordered by tree
    is_trainable: Mask  # the flag of each parameter in the store
    tree_indices: Ints  # the tree of each parameter

    def compute_values(self, constants: Floats | Array) -> Array:
        """Return the values with shape (trees, rows), for `constants` of shape (parameters,) or (parameters, rows)."""

    def compute_jacobian(self, parameters: Ints) -> Array:
        """Return the derivative of each parameter's tree at the last `compute_values`. Index -1 gives zeros."""

    def compute_losses(self, constants: Floats, objective: Objective) -> Floats:
        """Return shape (trees, vectors) for `constants` of shape (parameters, vectors); infinity where not finite."""

    def build_roots(self, constants: Floats, is_trainable: Mask | bool = False) -> Ints:
        """Add the trees with these constants and trainable flags to the store, and return their roots."""


class Evaluator(Protocol):
    """Evaluates the trees of any store on one table `X`. `build_evaluator` selects the implementation."""

    context: ExecutionContext
    X: Array
    row_count: int
    max_tape_nodes: int  # the total size of the trees for which a tape stays within the memory limit

    def compute_values(self, store: Store, roots: Ints) -> Array:
        """Return the values with shape (trees, rows), on the device."""

    def compute_mean_losses(self, store: Store, roots: Ints, function: LossFunction, objective: Objective) -> Floats:
        """Return each tree's weighted mean of `function(xp, prediction, target)`, without holding trees x rows."""

    def build_tape(self, store: Store, roots: Ints) -> Tape:
        """Return the trees as functions of their constants."""

    @np.errstate(all="ignore")
    def compute_losses(self, store: Store, roots: Ints, objective: Objective) -> Floats:
        """Return each tree's loss, or infinity where it is not finite."""
        means = self.compute_mean_losses(store, roots, objective.loss.function, objective)
        return objective.convert_means_to_losses(means)
