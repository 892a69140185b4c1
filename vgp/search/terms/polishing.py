"""Polishing of whole formulas: simplification, refitting and rounding of constants."""

from collections.abc import Iterator

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.optimization.levenberg_marquardt import TreeSolver, fit_trees
from vgp.optimization.rounding import propose_roundings
from vgp.search.terms.context import SearchContext
from vgp.search.terms.scoring import compute_singularity_penalties


def polish_formulas(context: SearchContext, roots: Ints) -> Iterator[Ints]:
    """Refit `roots` where that shortens their description, then round their constants and simplify them.

    Yield the roots after each of the two steps, so that a cancelled search keeps the refitted ones.
    """
    losses = context.compute_mean_losses(roots)
    refitted, refitted_losses = refit_constants(context, roots)
    is_better = _compute_lengths(context, refitted, refitted_losses) <= _compute_lengths(context, roots, losses)
    roots, losses = np.where(is_better, refitted, roots), np.where(is_better, refitted_losses, losses)
    yield roots
    yield simplify_formulas(context, round_constants(context, roots, losses)[0])  # a refit can flip a sign


def simplify_formulas(context: SearchContext, roots: Ints) -> Ints:
    """Simplify each root, unless a smaller domain or cancellation then more than doubles its loss."""
    simplified = np.array([context.analyzer.simplify_formula(root) for root in roots.tolist()], np.intp)
    losses = context.compute_mean_losses(np.concatenate((roots, simplified)))
    before, after = np.split(context.description_length.compute_excess_loss(losses), 2)
    return np.where(after <= 2 * before, simplified, roots)


def refit_constants(context: SearchContext, roots: Ints, tolerance: float = 1e-7) -> tuple[Ints, Floats]:
    """Simplify `roots` and tune their trainable constants. Return the new roots and their mean losses."""
    roots, iterations = simplify_formulas(context, roots), context.params.refit_iterations
    return fit_trees(
        context.evaluator, context.objective, context.store, roots, iterations, trainable_only=True, tolerance=tolerance
    )


def round_constants(context: SearchContext, roots: Ints, losses: Floats) -> tuple[Ints, Floats]:
    """Round the constants of fitted `roots` where that shortens the description, and clear their flags.

    Return the new roots and their mean losses.
    """
    roots, losses, criterion = roots.copy(), losses.copy(), context.description_length
    active = np.flatnonzero(np.isfinite(losses))
    for _ in range(context.params.rounding_passes):
        if not len(active):
            break
        row_counts = context.device_objective.estimate_effective_row_counts(context.compute_values(roots[active]))
        row_counts = np.minimum(row_counts, criterion.row_count)
        nats_per_loss = row_counts / 2 / criterion.compute_excess_loss(losses[active])
        indices, trials, bonus_nats = _build_rounded_variants(context, roots[active], nats_per_loss)
        if not len(indices):
            break
        parents, (trials, trial_losses) = active[indices], refit_constants(context, trials)
        lengths = _compute_lengths(context, roots[parents], losses[parents])
        gains = lengths - _compute_lengths(context, trials, trial_losses) + bonus_nats * (2 / row_counts[indices])
        order = np.argsort(gains)
        accepted = order[((gains > 0) & (trials != roots[parents]))[order]]
        # For a parent with several accepted variants the last assignment wins, which has the largest gain.
        roots[parents[accepted]], losses[parents[accepted]] = trials[accepted], trial_losses[accepted]
        active = np.unique(parents[accepted])
    return roots, losses


def _compute_lengths(context: SearchContext, roots: Ints, losses: Floats) -> Floats:
    """Return description lengths with the penalties that rounding can change.

    Rounding log(x + 0.1) to log(x) adds a singularity, and rounding a coefficient to 0 removes the linear discount.
    """
    sizes = context.store.size[roots] + np.array([*map(context.analyzer.get_complexity_penalty, roots.tolist())])
    lengths = context.description_length.compute_lengths(losses, sizes)
    return lengths + compute_singularity_penalties(context, roots[:, None], losses)


def _build_rounded_variants(context: SearchContext, roots: Ints, nats_per_loss: Floats) -> tuple[Ints, Ints, Floats]:
    """Return, for each proposed rounding, its index into `roots`, its own root and its bonus in nats."""
    solver = TreeSolver(context.evaluator, context.objective, context.store, roots, trainable_only=True)
    information = solver.compute_hessians() * nats_per_loss[:, None, None]
    nats_per_node = context.description_length.node_penalty * context.description_length.row_count / 2
    proposals = [
        propose_roundings(solver.constants[index, :count], information[index, :count, :count], nats_per_node)
        for index, count in enumerate((solver.parameters >= 0).sum(axis=1).tolist())
    ]
    indices, variants, bonus_nats = list[int](), list[int](), list[float]()
    for rank in range(max(map(len, proposals))):  # one batch of trees for each formula's first proposal, and so on
        batch = {index: roundings[rank] for index, roundings in enumerate(proposals) if rank < len(roundings)}
        constants, is_rounded = solver.constants.copy(), np.zeros(solver.constants.shape, bool)
        for index, rounding in batch.items():
            constants[index, : len(rounding.constants)] = rounding.constants
            is_rounded[index, : len(rounding.constants)] = rounding.is_rounded
        indices += batch
        variants += solver.build_roots(constants, is_rounded)[list(batch)].tolist()
        bonus_nats += [rounding.bonus_nats for rounding in batch.values()]
    return np.array(indices, np.intp), np.array(variants, np.intp), np.array(bonus_nats)
