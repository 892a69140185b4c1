"""The random candidate terms of one generation, which all islands share."""

from contextlib import suppress

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.expressions.population import OperatorUnavailableError, SubtreePaths
from vgp.operators import CONSTANT
from vgp.search.terms.context import SearchContext
from vgp.search.terms.operands import OperandPool

_MIN_SPREAD = 0.02  # of an operand's range, for one whose sampled values are nearly all equal


def generate_candidates(
    rng: np.random.Generator, context: SearchContext, current: Ints, best: Ints, elite: Ints, is_noisy: bool
) -> Ints:
    """Return distinct candidate terms that satisfy the constraints.

    They are the operands, basis functions of the operands, and mutants of the `current` terms. The operands are the
    variables, pairs of them, the `elite` candidates, and subtrees of the `current` and `best` terms.
    """
    store, params = context.store, context.params
    subtrees = store.find_reachable_nodes(np.concatenate((current, best)))
    subtrees = rng.permutation(subtrees[store.code[subtrees] != CONSTANT])[: params.operand_subtrees]
    shuffled = rng.permutation(context.variables)
    variables = shuffled[: params.operand_variables]
    pairs = _draw_pairs(rng, context, np.concatenate((variables, subtrees[store.size[subtrees] == 1])))
    groups = variables, subtrees, current, elite, pairs
    weights = [1 / store.size[group] for group in groups]
    weights = [total * each / each.sum() for total, each in zip(params.operand_weights, weights, strict=True)]
    pool = build_operand_pool(rng, context, np.concatenate(groups), np.concatenate(weights), is_noisy)
    roots = np.concatenate(
        (
            shuffled[: params.max_candidate_variables],
            pool.trees.roots[pool.weights > 0],
            *_sample_basis_functions(rng, context, pool),
            _mutate_terms(rng, context, current, pool.trees.roots),
        )
    )
    roots = roots[context.shapes.screen_terms(context.store, roots)] if context.shapes else roots
    return np.fromiter(dict.fromkeys(roots[context.analyzer.check_constraints(roots)].tolist()), np.intp)


def build_operand_pool(
    rng: np.random.Generator, context: SearchContext, roots: Ints, weights: Floats, is_noisy: bool
) -> OperandPool:
    """Evaluate the operands `roots`. One that is constant or unbounded gets zero weight.

    If `is_noisy`, the bounds are interval bounds over the widened input range, so that candidates have no singularity
    there. Otherwise they are the extremes on the rows.
    """
    execution, xp, values = context.execution, context.xp, context.compute_values(roots)
    rows = execution.backend.asarray(rng.integers(values.shape[1], size=context.params.operand_sample_rows))
    samples = execution.to_host(xp.take(values, rows, axis=1))
    lows, highs = execution.to_host(xp.min(values, axis=1)), execution.to_host(xp.max(values, axis=1))
    is_valid = np.isfinite(highs - lows) & (highs > lows)
    spreads = np.maximum(samples.std(axis=1), _MIN_SPREAD * (highs - lows))
    if is_noisy:
        lows, highs = np.array([*map(context.analyzer.get_bounds, roots.tolist())]).T
    weights = weights * (is_valid & np.isfinite(highs - lows))
    return OperandPool(context.build_trees(roots), weights, samples, spreads, lows, highs)


def _sample_basis_functions(rng: np.random.Generator, context: SearchContext, pool: OperandPool) -> list[Ints]:
    """Return one batch of trees from each of `sampler_count` samplers, drawn by weight without replacement."""
    params, batches = context.params, list[Ints]()
    samplers = [(basis, *sampler) for basis in context.basis_functions for sampler in basis.samplers]
    for index in np.argsort(rng.exponential(1 / np.array([weight for _, weight, _ in samplers]))):
        basis, _, sample_argument = samplers[index]
        with suppress(OperatorUnavailableError):
            operands = pool.draw_operands(rng, params.generated_candidates // params.sampler_count)
            batches.append(basis(sample_argument(operands)).roots)
        if len(batches) == params.sampler_count:
            break
    return batches


def _draw_pairs(rng: np.random.Generator, context: SearchContext, variables: Ints) -> Ints:
    """Return the products, sums, differences and quotients of random pairs of `variables`."""
    first, second = (context.build_trees(rng.choice(variables, context.params.operand_pairs)) for _ in range(2))
    pairs = [(first * second).roots, (first + second).roots, (first - second).roots]
    with suppress(OperatorUnavailableError):
        pairs.append((first / second).roots)
    return np.concatenate(pairs)


def _mutate_terms(rng: np.random.Generator, context: SearchContext, terms: Ints, operands: Ints) -> Ints:
    """Return `terms` with a random subtree replaced by one of its children, a variable or one of `operands`."""
    store, params, count = context.store, context.params, context.params.mutant_count
    if not len(terms := terms[store.size[terms] > 1]):
        return terms
    parents = rng.choice(terms, count, p=store.size[terms] / store.size[terms].sum())
    paths = SubtreePaths.sample_uniform(rng, store, parents)
    children = np.where(rng.random(count) < 0.5, store.left[paths.nodes], store.right[paths.nodes])
    children = np.where(children, children, store.left[paths.nodes])
    inserts_variable = rng.random(count) < params.variable_mutation_probability
    inserted = np.where(inserts_variable, rng.choice(context.variables, count), rng.choice(operands, count))
    hoists = (children > 0) & (rng.random(count) < params.hoist_probability)
    return paths.replace_subtrees(np.where(hoists, children, inserted))
