"""Brandejsky's evolution strategy (ES), on the constants of many formulas at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.evaluation import Evaluator, Objective, Tape
from vgp.expressions import Store
from vgp.optimization.tuner import Tuner
from vgp.random_streams import RandomStream, create_streams, draw_mate_ranks

_MAX_STEP = 2.5  # from the worse parent, in distances to the better one; at 2, small populations stagnate more often
_SCALE_DECADES = 7  # the spread around inherited constants is up to this many decades below `constant_range`
_DRAWS_PER_BATCH = 1 << 14  # random numbers drawn in one call


class EvolutionResult(NamedTuple):
    """One entry per tree."""

    roots: Ints
    losses: Floats
    improvements: Ints  # how often a child replaced a member
    evaluations: Ints  # how many sets of constants were scored


@dataclass
class EvolutionStrategy(Tuner):
    """Each tree gets a fresh population of `size` members, each a set of its constants, for `cycles` cycles."""

    size: int = 10
    cycles: int = 40
    constant_range: float = 10.0  # members start between plus and minus this
    inherit: bool = True  # one member starts at the constants that the tree has, and up to half start near them
    generator: str = "pcg64"

    def tune(
        self, rng: np.random.Generator, evaluator: Evaluator, objective: Objective, store: Store, roots: Ints
    ) -> tuple[Ints, Floats]:
        return self.evolve(rng, evaluator, objective, store, roots)[:2]

    @np.errstate(all="ignore")
    def evolve(
        self, rng: np.random.Generator, evaluator: Evaluator, objective: Objective, store: Store, roots: Ints
    ) -> EvolutionResult:
        """`tune`, with counts of the work. A tree without constants, or any tree with zero cycles, is only scored."""
        is_tuned = store.has_constants[roots] & (self.cycles > 0)
        roots, improvements = roots.copy(), np.zeros_like(roots)
        losses = np.empty(len(roots), evaluator.context.host_dtype)
        losses[~is_tuned] = evaluator.compute_losses(store, roots[~is_tuned], objective)
        if is_tuned.any():
            tape = evaluator.build_tape(store, roots[is_tuned])
            constants, losses[is_tuned], improvements[is_tuned] = self._run_cycles(rng, tape, objective)
            roots[is_tuned] = tape.build_roots(constants)
        return EvolutionResult(roots, losses, improvements, np.where(is_tuned, self.size * (self.cycles + 1), 1))

    def _run_cycles(self, rng: np.random.Generator, tape: Tape, objective: Objective) -> tuple[Floats, Floats, Ints]:
        """A member is a column: of `members`, whose rows are all trees' constants, and of `losses`, a row per tree."""
        initialization, reinitialization, control = create_streams(self.generator, rng, 3)
        tree_indices, members = tape.tree_indices, self._create_initial_members(initialization, tape)
        members, losses = _sort_members(members, tape.compute_losses(members, objective), tree_indices)
        improvements = np.zeros(len(losses), np.intp)
        for mates, steps in _draw_intelligent_crossovers(control, tree_indices, self.size, self.cycles):
            tape.context.poll()
            children = members + steps * (members.take(mates) - members)
            if losses.max() == np.inf:
                is_nonfinite = np.isinf(losses)[tree_indices]
                children[is_nonfinite] = self._draw_constants(reinitialization, int(is_nonfinite.sum()))
            child_losses = tape.compute_losses(children, objective)
            is_improved = child_losses < losses
            improvements += is_improved.sum(axis=1)
            members = np.where(is_improved.take(tree_indices, axis=0), children, members)
            members, losses = _sort_members(members, np.minimum(child_losses, losses), tree_indices)
        return members[:, 0], losses[:, 0], improvements

    def _create_initial_members(self, rng: RandomStream, tape: Tape) -> Floats:
        members = self._draw_constants(rng, len(tape.tree_indices) * self.size).reshape(-1, self.size)
        if self.inherit:
            # Without members close to the inherited constants, a short run could not refine them.
            scales = 10.0 ** rng.uniform(-_SCALE_DECADES, 0, (tape.tree_indices[-1] + 1, 1))
            neighbors = slice(self.size // 2)
            members[:, neighbors] = tape.constants[:, None] + scales[tape.tree_indices] * members[:, neighbors]
            members[:, 0] = tape.constants
        return members

    def _draw_constants(self, rng: RandomStream, count: int) -> Floats:
        return rng.uniform(-self.constant_range, self.constant_range, count)


def _sort_members(members: Floats, losses: Floats, tree_indices: Ints) -> tuple[Floats, Floats]:
    order = losses.argsort(axis=1, kind="stable").take(tree_indices, axis=0)
    return members.take(_to_flat_indices(order)), np.sort(losses)


def _draw_intelligent_crossovers(
    rng: RandomStream, tree_indices: Ints, size: int, cycles: int
) -> Iterator[tuple[Ints, Floats]]:
    """Yield, for each cycle, the flat index of each constant's mate, and the step as a multiple of their difference.

    A child extrapolates from the worse parent through the better one. Members are sorted by loss, so their ranks
    determine the direction, and many cycles can be drawn at once.
    """
    ranks, batch_cycles = np.arange(size), max(1, _DRAWS_PER_BATCH // (len(tree_indices) * size))
    for start in range(0, cycles, batch_cycles):
        mates = draw_mate_ranks(rng, size - 1, (min(batch_cycles, cycles - start), tree_indices[-1] + 1, size))
        mates = (mates + (mates >= ranks)).take(tree_indices, axis=1)
        steps = rng.uniform(1, _MAX_STEP, mates.shape)
        yield from zip(_to_flat_indices(mates), np.where(mates < ranks, steps, 1 - steps), strict=True)


def _to_flat_indices(columns: Ints) -> Ints:
    """Convert column indices in each row to flat indices, since `take` is several times faster than other indexing."""
    row_count, size = columns.shape[-2:]
    return columns + np.arange(0, row_count * size, size)[:, None]
