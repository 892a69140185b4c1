"""The fit of the catalogue's families, and the score of a fitted family or guess."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import chain, compress, permutations

import numpy as np

from vgp.evaluation.final_losses import compute_final_losses
from vgp.expressions import Expression
from vgp.expressions.postfix import Tree, Variable, find_used_columns, fold_tree, get_constants
from vgp.expressions.simplification import simplify_tree
from vgp.expressions.templates import FormulaTemplate
from vgp.operators import Operator, builtin
from vgp.operators.intervals import Interval
from vgp.optimization.rounding import round_to_noise_level
from vgp.search import Problem
from vgp.search.description_length import NATS_PER_NODE, DescriptionLength
from vgp.search.prior.dimensional_analysis import make_consistent
from vgp.search.prior.shape_proofs import find_counterexample
from vgp.search.prior.shapes import FINITE
from vgp.search.sampling import subsample_problem
from vgp.tasks.all_rows_fit import refit_on_all_rows
from vgp.tasks.alternatives.candidate import (
    EXACT_VARIANCE,
    Candidate,
    compute_family_length,
    count_family_nodes,
)
from vgp.tasks.alternatives.catalogue import COARSE_ROWS, Family, build_batch, fit_families, load_catalogue
from vgp.tasks.settings import Settings
from vgp.tasks.uncertainty import Observations, Uncertainty, estimate_uncertainty

_EXTRAPOLATED_LOCATION_NATS = 3.0  # for a peak or a midpoint that the data do not reach
_MAX_COARSE_NATS, _MAX_REFINED_FAMILIES = 15.0, 10  # a family further behind after the rough fit is dropped
_REFINED_ROWS, _REFINED_ITERATIONS = 16_000, 30
_MAX_REFINED_NATS = 60.0  # on a longer table, a family whose loss exceeds the lowest by more is dropped
_COARSE_VARIANCE = 1e-5  # the least that a rough fit can be expected to reach
_MAX_SIMPLE_SIZE = 25
_TRANSCENDENTAL_OPERATORS = {builtin.exp, builtin.log, builtin.sin, builtin.cos, builtin.tanh, builtin.atan}
_OPPOSITE_OPERATORS = {builtin.add: builtin.sub, builtin.sub: builtin.add}
_FIXED_POWERS = {builtin.square, builtin.cube, builtin.sqrt}


def _list_families(settings: Settings, problem: Problem, best: Expression, is_exact: bool) -> list[Family]:
    """Return the families that could compete with the search's `best` formula, in each assignment of the columns."""
    if len(problem.names) > 2 or not settings.uses_terms or problem.objective.loss.link is not np.positive:
        return []
    columns, families = find_used_columns(best.nodes), []
    can_only_name = is_exact and best.size <= _MAX_SIMPLE_SIZE  # no family fits better
    for family in load_catalogue(settings.catalogue):
        input_count = len(find_used_columns(family.template.nodes))
        is_relevant = not can_only_name or _resembles_template(family.template, best.nodes)
        if family.prior and input_count >= len(columns) and is_relevant:
            choices = columns if len(columns) == input_count else range(len(problem.names))
            families += [family.assign_columns(each, problem.names) for each in permutations(choices, input_count)]
    return families


def _resembles_template(template: FormulaTemplate, tree: Tree) -> bool:
    """Return whether `tree` has the kinds of operator that `template` has, and at least as many constants."""
    expected, actual = (
        {builtin.pow if node in _FIXED_POWERS else node for node in each} for each in (template.nodes, tree)
    )
    constant_count = sum(isinstance(node, float) or node in _FIXED_POWERS for node in tree)
    if (expected ^ actual) & _TRANSCENDENTAL_OPERATORS or len(template.constant_names) > constant_count:
        return False
    return bool(expected & _TRANSCENDENTAL_OPERATORS) or expected & {builtin.div, builtin.pow} <= actual


def fit_catalogue(
    settings: Settings, problem: Problem, criterion: DescriptionLength, members: Sequence[Candidate]
) -> list[Candidate]:
    """Fit the catalogue roughly on a sample, and refine the families that come near the best of `members`."""
    best, sample = min(members, key=lambda member: member.length).expression, subsample_problem(problem, COARSE_ROWS)
    best_loss = compute_final_losses(problem.build_population([best.nodes]), sample.X, sample.objective).item()
    is_exact = criterion.compute_unexplained_variance(best_loss) < EXACT_VARIANCE
    families = _list_families(settings, problem, best, is_exact)
    if not families or problem.deadline.interrupted:
        return []
    constants, losses = fit_families(problem, families)
    floor = _COARSE_VARIANCE * criterion.compute_excess_loss(criterion.baseline_loss)
    nats = np.log(np.maximum(criterion.compute_excess_loss(np.append(losses, best_loss)), floor)) * len(sample.X) / 2
    nats += NATS_PER_NODE * np.array([*map(count_family_nodes, families), best.size])
    kept = np.argsort(nats[:-1], kind="stable")[:_MAX_REFINED_FAMILIES]
    if not len(kept := kept[nats[kept] < nats.min() + _MAX_COARSE_NATS]):
        return []
    families, sample = [families[index] for index in kept], subsample_problem(problem, _REFINED_ROWS)
    counts = [len(family.template.constant_names) for family in families]
    batch = build_batch(sample.X, sample.objective, [family.template for family in families])
    constants, losses = batch.fit_constants(constants[kept, : max(counts)], _REFINED_ITERATIONS, 1e-7)
    nats = np.log(np.maximum(criterion.compute_excess_loss(losses), floor)) * len(sample.X) / 2
    is_kept = (nats < nats.min() + _MAX_REFINED_NATS) | (sample is problem)
    return [
        Candidate(math.inf, best, family, row[:count])
        for family, row, count in compress(zip(families, constants, counts, strict=True), is_kept)
    ]


def score_fits(
    settings: Settings, problem: Problem, criterion: DescriptionLength, fits: Sequence[Candidate]
) -> list[Candidate]:
    """Complete `fits`. A formula that the search could not return has infinite length."""
    families = [fit.family for fit in fits if fit.family]
    if not families:
        return []
    if len(problem.X) > _REFINED_ROWS:
        pairs = zip(families, fits, strict=True)
        fits = [fit._replace(constants=refit_on_all_rows(problem, each.template, fit.constants)) for each, fit in pairs]
    trees = [family.template.build_tree(fit.constants) for family, fit in zip(families, fits, strict=True)]
    trees = [_simplify_conventionally(tree, problem.operators) for tree in trees]
    space = settings.build_unit_space(problem.names)
    formulas = problem.build_population((space and make_consistent(space, tree)) or tree for tree in trees)
    formulas = round_to_noise_level(formulas, problem.X, problem.objective)
    losses = compute_final_losses(formulas, problem.X, problem.objective, problem.context)
    lengths = np.array(
        [compute_family_length(criterion, family, loss) for family, loss in zip(families, losses, strict=True)]
    )
    is_valid = np.isfinite(lengths) & (formulas.sizes <= problem.max_size)
    if checker := problem.checker:
        is_valid &= checker.check_trees(formulas.store, formulas.roots)
        is_valid &= checker.shapes.verify_formulas(formulas.store, formulas.roots) if checker.shapes else True
    box = list(zip(*np.array(problem.column_ranges).tolist(), strict=True))

    def is_allowed(tree: Tree, is_guess: bool) -> bool:
        has_operators = all(node in problem.operators for node in tree if isinstance(node, Operator))
        is_consistent = space is None or make_consistent(space, tree) == tree
        return has_operators and is_consistent and (is_guess or find_counterexample(tree, FINITE, box) is None)

    objective, scored = problem.objective, []
    observations = Observations.from_arrays(problem.X, objective.target, objective.weights, False)
    observations = observations.subsample(_REFINED_ROWS)
    for index, (fit, family, formula) in enumerate(zip(fits, families, formulas, strict=True)):
        length = lengths.item(index) if is_valid[index] and is_allowed(formula.nodes, fit.is_guess) else math.inf
        unrounded, uncertainty = Expression(family.template.build_tree(fit.constants), problem.names), None
        if len(fit.constants) and (fit.is_guess or length < math.inf):
            uncertainty = estimate_uncertainty(unrounded, objective.loss, observations, family.template, None)
        if uncertainty:
            length += 2 * _compute_identification_nats(family, uncertainty, box) / criterion.row_count
        scored.append(fit._replace(length=length, expression=formula, uncertainty=uncertainty))
    return sorted((fit for fit in scored if fit.is_guess or fit.length < math.inf), key=lambda fit: fit.length)


def _compute_identification_nats(family: Family, uncertainty: Uncertainty, box: Sequence[Interval]) -> float:
    """Return the penalty of a catalogue family whose features the data in `box` do not show.

    It is infinite if a constant is not identified, as for a peak through one row or a limiting case of the family.
    """
    nats = 0.0
    for (kind, column), (value, error, _) in zip(family.starts, uncertainty.constants, strict=False):
        low, high = box[column]
        if not error < (high - low if kind == "location" else abs(value) if kind not in (None, "angle") else math.inf):
            return math.inf
        nats += _EXTRAPOLATED_LOCATION_NATS * (kind == "location" and not low <= value <= high)
    return nats


def _simplify_conventionally(tree: Tree, operators: Sequence[Operator]) -> Tree:
    """Fold constants and their signs. Simplify further only if that keeps the constants, such as a midpoint."""
    negative_products: set[Tree] = set()  # those whose first node is a negative factor

    def fold_operation(operator: Operator, *children: Tree) -> Tree:
        nodes, is_negative = tuple(chain.from_iterable(children)), list(map(has_negative_factor, children))
        if all(isinstance(node, float) for node in nodes):
            return (float(operator.function(np, *get_constants(nodes))),)
        if operator in _OPPOSITE_OPERATORS and is_negative[1]:
            return (*children[0], -get_constants(children[1]).item(0), *children[1][1:], _OPPOSITE_OPERATORS[operator])
        if operator in (builtin.mul, builtin.div) and is_negative[0]:
            negative_products.add((*nodes, operator))
        return (*nodes, operator)

    def has_negative_factor(subtree: Tree) -> bool:
        return subtree in negative_products or (len(subtree) == 1 and (get_constants(subtree) < 0).any().item())

    folded: Tree = fold_tree(tree, lambda column: (Variable(column),), lambda value: (value,), fold_operation)
    simplified = simplify_tree(folded, operators)
    added = Counter(np.abs(get_constants(simplified)).tolist()) - Counter(np.abs(get_constants(folded)).tolist())
    return folded if added else simplified
