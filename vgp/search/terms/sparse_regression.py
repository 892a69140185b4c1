"""Solvers that select a few terms of a dictionary to fit the target of a context.

Each returns the roots of candidate formulas, whose constants are approximate.
"""

from collections.abc import Iterator

import numpy as np

from vgp.arrays import Array, Floats, Ints, Mask
from vgp.expressions import Store
from vgp.operators import builtin as op
from vgp.optimization.subset_selection import EXACT_RSS, eliminate_backward, normalize_columns, search_beam
from vgp.search.terms.additive_model import NODES_PER_TERM, AdditiveModel, build_weighted_sum, fit_models
from vgp.search.terms.context import SearchContext
from vgp.search.terms.dictionary import TermDictionary

_MIN_BEAM_WIDTH, _MAX_LINEAR_BEAM_WIDTH, _MAX_NONLINEAR_BEAM_WIDTH = 4, 100, 48
_MIN_CHUNK_SIZE = 1024  # terms evaluated at a time
_MAX_RELATIONS = 2
_INTEGER_TOLERANCE = 0.15  # of the exponent of a factor that changes sign


def solve_linear(context: SearchContext, dictionary: TermDictionary, rational: bool = False) -> list[int]:
    """Fit a sparse sum N of terms by beam search.

    If `rational`, fit N/(1 - D) through the linear problem ``target = N + target*D``.
    """
    context = context.select_backend(len(dictionary.roots))
    execution, xp, params, store = context.execution, context.xp, context.params, context.store
    roots, costs = np.append(store.intern_constant(1.0), dictionary.roots), np.append(0.0, dictionary.costs)
    target, sqrt_weights = context.device_objective.target, xp.sqrt(context.device_objective.weights)
    columns, numerator_count = context.compute_values(roots) * sqrt_weights, len(roots)
    if rational:
        columns = xp.concat((columns, columns[1:, :] * target))
        roots, costs = np.append(roots, dictionary.roots), np.append(costs, dictionary.costs)
    columns, scales = normalize_columns(xp, columns, xp.float64)
    target, scales = target * sqrt_weights, execution.to_host(scales)

    shortlist = []
    width = int(np.clip(params.linear_beam_columns // len(roots), _MIN_BEAM_WIDTH, _MAX_LINEAR_BEAM_WIDTH))
    max_terms = min(params.max_exact_terms, columns.shape[1] // 3)
    for subsets, relative_rss in search_beam(execution, columns, target, costs, width, max_terms):
        is_exact = relative_rss < EXACT_RSS
        if subsets.shape[1] <= params.max_approximate_terms or is_exact.any():
            shortlist += list(subsets[np.argsort(~is_exact, kind="stable")[: params.linear_results]])
        if is_exact.any():
            break

    formulas, penalties = [], context.description_length.node_penalty * (NODES_PER_TERM + 2 * costs)
    for subset in shortlist:
        values = execution.to_host(execution.take_rows(columns, subset))
        kept, coefficients, _ = eliminate_backward(values, execution.to_host(target), penalties[subset])
        terms, coefficients = roots[subset[kept]], coefficients * scales[subset[kept]]
        numerator, denominator = _build_partial_sums(store, terms, coefficients, subset[kept] >= numerator_count)
        if numerator and denominator:
            denominator = store.intern_operation(op.sub, store.intern_constant(1.0), denominator)
            formulas.append(store.intern_operation(op.div, numerator, denominator))
        elif numerator:
            formulas.append(numerator)
    # The linearized error is small wherever N and 1 - D both are, so the formulas are ranked by their true loss.
    results = np.array(formulas, np.intp)
    lengths = context.description_length.compute_lengths(context.compute_mean_losses(results), store.size[results])
    best = np.unique(lengths.round(6), return_index=True)[1][: params.linear_results]
    return [results.item(index) for index in best if np.isfinite(lengths[index])]


def solve_implicit(context: SearchContext, dictionary: TermDictionary) -> list[int]:
    """Fit a quotient N/D of polynomials with any number of terms, through the relation ``target*D = N``.

    The monomials m and the products target*m are ordered by degree. The first that depends linearly on the earlier
    ones gives the relation.
    """
    execution, xp, store = context.execution, context.xp, context.store
    roots, degrees = np.append(store.intern_constant(1.0), dictionary.roots), np.append(0.0, dictionary.costs)
    values = context.compute_values(roots) * xp.sqrt(context.device_objective.weights)
    order = np.argsort(np.concatenate((degrees, degrees + 0.5)), kind="stable")[: context.evaluator.row_count * 4 // 5]
    in_denominator, roots = order >= len(roots), roots[order % len(roots)]
    columns = execution.take_rows(xp.concat((values, values * context.device_objective.target)), order)
    columns, scales = normalize_columns(xp, columns, xp.float64)
    pivots = np.abs(np.diagonal(execution.to_host(xp.linalg.qr(columns.T)[1]))) + 1e-16
    # High powers become dependent too, but gradually, whereas a relation causes a sudden drop.
    ratios = pivots[1:] / np.minimum.accumulate(pivots)[:-1]
    relation_count = min(_MAX_RELATIONS, int(np.count_nonzero(ratios < context.params.max_pivot_ratio)))
    columns, scales = execution.to_host(columns), execution.to_host(scales)

    formulas, penalties = [], context.description_length.node_penalty * (4 + store.size[roots] // 2)
    for dependent in 1 + np.argsort(ratios, kind="stable")[:relation_count]:
        kept, coefficients, _ = eliminate_backward(columns[:dependent], columns[dependent], penalties)
        kept = np.append(kept, dependent)
        coefficients = np.append(coefficients, -1.0) * scales[kept] / scales[dependent]
        coefficients = np.where(in_denominator[kept], -coefficients, coefficients)
        if all(sums := _build_partial_sums(store, roots[kept], coefficients, in_denominator[kept])):
            formulas.append(store.intern_operation(op.div, *sums))
    return formulas


def solve_nonlinear(context: SearchContext, dictionary: TermDictionary) -> list[int]:
    """Fit the base terms plus one, two and three other terms, and tune the constants inside those."""
    store, formulas = context.store, []
    for _, (model, *_) in _fit_subsets(context, dictionary):
        if np.isfinite(model.loss):
            terms, coefficients, _ = _select_significant_terms(
                context, model.terms, store.size[model.terms] + NODES_PER_TERM
            )
            formulas.append(build_weighted_sum(store, terms, coefficients) or store.intern_constant(0.0))
    return formulas


def solve_product(context: SearchContext, dictionary: TermDictionary) -> list[int]:
    """Fit a logarithmic target as `solve_nonlinear` does, and return the exponentials of the sums.

    With only base terms in `dictionary`, fit a power law and an exponential of the variables.
    """
    if not len(dictionary.roots):
        starts = [AdditiveModel.from_terms(terms) for terms in (dictionary.base_terms, context.variables)]
        return _select_products(context, fit_models(context, starts, 0, compute_scores=False), 2)
    formulas = []
    for constrained, unconstrained in _fit_subsets(context, dictionary):
        formulas += _select_products(context, constrained[:3], 2) + _select_products(context, unconstrained[:3], 1)
    return list(dict.fromkeys(formulas))


def _build_partial_sums(store: Store, terms: Ints, coefficients: Floats, in_second: Mask) -> tuple[int, int]:
    """Return the weighted sums of the terms outside and inside the mask `in_second`; NULL_NODE for an empty one."""
    first, second = (build_weighted_sum(store, terms[mask], coefficients[mask]) for mask in (~in_second, in_second))
    return first, second


def _fit_subsets(
    context: SearchContext, dictionary: TermDictionary
) -> Iterator[tuple[list[AdditiveModel], list[AdditiveModel]]]:
    """For each beam level, yield the best models with their trainable constants tuned, and with all constants tuned."""
    if not len(dictionary.roots):
        return
    params, device_context = context.params, context.select_backend(len(dictionary.roots))
    columns, target = _project_out_base_terms(device_context, dictionary)
    width = np.clip(params.nonlinear_beam_columns // len(dictionary.roots), _MIN_BEAM_WIDTH, _MAX_NONLINEAR_BEAM_WIDTH)
    level_count = len(params.nonlinear_fits)
    levels = search_beam(device_context.execution, columns, target, dictionary.costs, int(width), level_count)
    first_iterations, second_iterations = params.nonlinear_iterations
    for (subsets, _), count in zip(levels, params.nonlinear_fits, strict=False):
        models = [
            AdditiveModel.from_terms(np.append(dictionary.base_terms, terms))
            for terms in dictionary.roots[subsets[:count]]
        ]
        models = fit_models(context, models, first_iterations, trainable_only=True, compute_scores=False)
        constrained = _rank_models(context, models)[: count // 3]
        unconstrained = _rank_models(context, fit_models(context, constrained, second_iterations, compute_scores=False))
        yield constrained, unconstrained
        if context.description_length.compute_unexplained_variance(unconstrained[0].loss) < EXACT_RSS:
            return


def _rank_models(context: SearchContext, models: list[AdditiveModel]) -> list[AdditiveModel]:
    """Sort `models` by description length, but move to the end each whose loss equals that of a better one."""
    losses = np.array([model.loss for model in models])
    sizes = np.array([model.compute_size(context.store) for model in models]) // 2  # simplification halves them
    order = np.argsort(context.description_length.compute_lengths(losses, sizes), kind="stable")
    is_duplicate = np.ones(len(order), bool)
    is_duplicate[np.unique(np.log(losses[order]).round(3), return_index=True)[1]] = False
    return [models[index] for index in order[np.argsort(is_duplicate, kind="stable")]]


def _project_out_base_terms(context: SearchContext, dictionary: TermDictionary) -> tuple[Array, Array]:
    """Return the weighted columns at unit norm and the weighted target, orthogonal to the offset and the base terms."""
    execution, xp, roots = context.execution, context.xp, dictionary.roots
    sqrt_weights = xp.sqrt(context.device_objective.weights)
    base_values = context.compute_values(np.append(context.store.intern_constant(1.0), dictionary.base_terms))
    basis = xp.linalg.qr((base_values * sqrt_weights).T)[0]
    columns = execution.empty(len(roots), context.evaluator.row_count)
    chunk_size = max(_MIN_CHUNK_SIZE, execution.backend.batch_bytes // (columns.shape[1] * execution.itemsize))
    for start in range(0, len(roots), chunk_size):
        execution.poll()
        chunk = slice(start, min(start + chunk_size, len(roots)))
        values = context.compute_values(roots[chunk]) * sqrt_weights
        squared_norms = xp.vecdot(values, values)
        values -= (values @ basis) @ basis.T
        columns[chunk, :], scales = normalize_columns(xp, values, xp.float64)
        is_independent = squared_norms * xp.square(scales) < 1e16  # otherwise only rounding error is left
        columns[chunk, :] *= xp.astype(is_independent, xp.float64)[:, None]
    target = context.device_objective.target * sqrt_weights
    return columns, target - basis @ (target @ basis)


def _select_significant_terms(context: SearchContext, terms: Ints, sizes: Ints) -> tuple[Ints, Floats, float]:
    """Apply `eliminate_backward` to the constant 1 and `terms` of these `sizes`. Return roots in place of indices."""
    terms, sqrt_weights = np.append(context.store.intern_constant(1.0), terms), np.sqrt(context.objective.weights)
    penalties = context.description_length.node_penalty * np.append(0, sizes)
    columns, target = context.compute_host_values(terms) * sqrt_weights, context.objective.target * sqrt_weights
    kept, coefficients, length = eliminate_backward(columns, target, penalties)
    return terms[kept], coefficients, length


def _select_products(context: SearchContext, models: list[AdditiveModel], count: int) -> list[int]:
    """Return the exponentials of the `count` best `models` that have distinct description lengths."""
    by_length = dict(sorted(_exponentiate_model(context, model) for model in models if np.isfinite(model.loss)))
    return list(by_length.values())[:count]


def _exponentiate_model(context: SearchContext, model: AdditiveModel) -> tuple[float, int]:
    """Return the description length of the significant terms of `model`, and their exponential as a product."""
    store, build, build_constant = context.store, context.store.intern_operation, context.store.intern_constant
    terms, coefficients, length = _select_significant_terms(context, model.terms, store.size[model.terms] // 2 + 2)
    # Other terms share one exponential, because separate factors such as exp(0.35*year) can overflow.
    product, argument = build_constant(1.0), build_constant(0.0)
    for term, coefficient in zip(terms.tolist(), coefficients.tolist(), strict=True):
        if store.code[term] == op.log.code and store.code[store.left[term]] == op.abs.code:
            product = build(
                op.mul, product, _build_signed_power(context, store.left.item(store.left[term]), coefficient)
            )
        elif term == build_constant(1.0):
            argument = build(op.add, argument, build_constant(coefficient, trainable=True))
        else:
            argument = build(op.add, argument, build(op.mul, build_constant(coefficient, trainable=True), term))
    return round(length, 4), build(op.mul, product, build(op.exp, argument))


def _build_signed_power(context: SearchContext, base: int, exponent: float) -> int:
    """Return ``abs(base)**exponent``, without the abs where possible."""
    store, values = context.store, context.compute_host_values(np.array([base]))
    if values.min() < 0 < values.max() and abs(exponent - round(exponent)) < _INTEGER_TOLERANCE:
        # An integer power keeps the sign changes of the base, which the target presumably shares.
        return store.intern_operation(op.pow, base, store.intern_constant(float(round(exponent))))
    if values.min() < 0:
        base = store.intern_operation(op.neg if values.max() <= 0 else op.abs, base)
    return store.intern_operation(op.pow, base, store.intern_constant(exponent, trainable=True))
