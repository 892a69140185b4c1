"""The Pareto front of complexity against loss."""

from dataclasses import dataclass

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.expressions import Population
from vgp.search.prior.constraints import ConstraintChecker

_MAX_PROOF_ROUNDS = 5  # a population can hold hundreds of variants of a formula that has no proof


@dataclass(frozen=True, eq=False)
class ParetoFront:
    """Non-dominated formulas, in order of increasing complexity and decreasing loss.

    Complexity is the node count, weighted by `Constraints.costs` if a constraint checker is used.

    Attributes
    ----------
    formulas : Population
        The members of the front.
    losses : ndarray
        The loss of each member.
    """

    formulas: Population
    losses: Floats

    @classmethod
    def from_candidates(
        cls, formulas: Population, losses: Floats, checker: ConstraintChecker | None = None
    ) -> ParetoFront:
        """Return the front of those `formulas` that `checker` accepts."""
        indices = select_front_indices(formulas, losses, checker)
        return cls(formulas[indices], losses[indices])

    def merge(self, formulas: Population, losses: Floats, checker: ConstraintChecker | None = None) -> ParetoFront:
        """Return the front of this front's members and `formulas`.

        The result uses the store of `formulas`, so that this front's store can be freed.
        """
        # Discard dominated candidates first. With a checker the front is not sorted by node count, so keep them all.
        smaller_counts = 0 if checker else np.searchsorted(self.formulas.sizes, formulas.sizes, "right")
        is_candidate = losses < np.concatenate(([np.inf], self.losses))[smaller_counts]
        member_roots = formulas.store.copy_trees_from(self.formulas.store, self.formulas.roots)
        candidates = formulas.with_roots(np.concatenate((member_roots, formulas.roots[is_candidate])))
        losses = np.concatenate((self.losses, losses[is_candidate]))
        indices = select_front_indices(candidates, losses, checker, verified_count=len(self.losses))
        return ParetoFront(candidates[indices], losses[indices])


def select_front_indices(
    formulas: Population, losses: Floats, checker: ConstraintChecker | None, verified_count: int = 0
) -> Ints:
    """Return the indices of the non-dominated `formulas`, in order of increasing complexity.

    A `checker` excludes the formulas that violate its constraints, and weights each operator by its cost. The first
    `verified_count` formulas are known to satisfy its shape constraints.
    """
    if checker is None:
        return find_nondominated(formulas.sizes, losses)
    losses = np.where(checker.check_trees(formulas.store, formulas.roots), losses, np.inf)
    sizes, is_verified = (
        checker.compute_complexities(formulas.store, formulas.roots),
        np.arange(len(losses)) < verified_count,
    )
    if checker.shapes:  # a proof is slow, so it is attempted only for a formula that would be on the front
        for _ in range(_MAX_PROOF_ROUNDS):
            indices = find_nondominated(sizes, losses)
            if not len(indices := indices[~is_verified[indices]]):
                break
            is_verified[indices] = checker.shapes.verify_formulas(formulas.store, formulas.roots[indices])
            losses[indices[~is_verified[indices]]] = np.inf
        losses[~is_verified] = np.inf
    return find_nondominated(sizes, losses)


def find_nondominated(sizes: Ints, losses: Floats) -> Ints:
    """Return the indices of the non-dominated (size, loss) pairs, in order of increasing size.

    Of equal pairs the first is kept. A loss of NaN or positive infinity is never kept.
    """
    order = np.lexsort((losses, sizes))
    previous_minima = np.fmin.accumulate(np.concatenate(([np.inf], losses[order])))[:-1]
    indices: Ints = order[losses[order] < previous_minima]
    return indices
