"""The neighborhood of an additive model: the moves that insert a candidate term, and the choice of those to fit."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from vgp.arrays import Array, Floats
from vgp.expressions import NULL_NODE, Store
from vgp.expressions.population import SubtreePaths
from vgp.operators import OPERATORS
from vgp.operators import builtin as op
from vgp.search.terms.additive_model import NODES_PER_TERM, AdditiveModel
from vgp.search.terms.context import SearchContext
from vgp.search.terms.move_scoring import CandidateMatrix, ModelProjection, MoveScorer, ScoredMove, build_scorers

_RELATIVE_STEP = 1e-6  # of the finite difference of a term with respect to a subtree


class MoveKind(Enum):
    """How a candidate enters a model."""

    ADD_TERM = auto()  # as the new term `tree * candidate`, or alone if `tree` is NULL_NODE
    SCALE_SUBTREE = auto()  # a subtree v of a term becomes v * (1 + c*candidate)
    SHIFT_SUBTREE = auto()  # it becomes v + c*candidate


class Move(NamedTuple):
    """A way to insert any candidate. To first order it adds a multiple of ``cofactor * candidate`` to the model."""

    kind: MoveKind
    tree: int  # for ADD_TERM the cofactor; otherwise the term with its subtree perturbed by `step`
    term_index: int = -1
    position: int = 0  # of the subtree, in prefix order
    step: float = _RELATIVE_STEP

    def count_added_nodes(self, store: Store) -> int:
        """Return the change in size, not counting the candidate."""
        if self.kind is MoveKind.ADD_TERM:
            return NODES_PER_TERM + (store.size.item(self.tree) + 1 if self.tree else 0)
        return 5 if self.kind is MoveKind.SCALE_SUBTREE and self.position else 3

    def insert_candidate(self, store: Store, model: AdditiveModel, candidate: int, coefficient: float) -> AdditiveModel:
        """Return a model that equals ``model + coefficient * cofactor * candidate`` to first order."""
        build, build_constant = store.intern_operation, store.intern_constant
        if self.kind is MoveKind.ADD_TERM:
            return model.add_term(build(op.mul, self.tree, candidate) if self.tree else candidate, coefficient)
        index, terms, coefficients = self.term_index, model.terms.copy(), model.coefficients.copy()
        rate = coefficient * self.step / coefficients[index]
        if self.kind is MoveKind.SCALE_SUBTREE and not self.position:  # the term's coefficient absorbs the rate
            terms[index] = build(
                op.mul, terms[index], build(op.add, candidate, build_constant(1 / rate, trainable=True))
            )
            coefficients[index] *= rate
            return AdditiveModel(terms, coefficients, model.offset)
        paths = SubtreePaths.from_positions(store, terms[[index]], np.array([self.position]))
        change = build(op.mul, build_constant(rate, trainable=True), candidate)
        if self.kind is MoveKind.SCALE_SUBTREE:
            subtree = build(op.mul, paths.nodes[0], build(op.add, change, build_constant(1.0)))
        else:
            subtree = build(op.add, paths.nodes[0], change)
        terms[index] = paths.replace_subtrees(np.array([subtree]))[0]
        return model._replace(terms=terms)


class Neighborhood(NamedTuple):
    """A model whose neighbors are requested, with the size penalty and size limit that apply to them."""

    model: AdditiveModel
    size_penalty: float  # log loss per node
    max_size: int


def propose_models(
    rng: np.random.Generator, context: SearchContext, neighborhoods: Sequence[Neighborhood], candidates: CandidateMatrix
) -> tuple[list[list[AdditiveModel]], list[int]]:
    """Return the neighbors worth fitting in each neighborhood, and the candidates of the best-scored moves."""
    models = [_simplify_changed_term(context, neighborhood.model) for neighborhood in neighborhoods]
    all_moves = sample_moves(rng, context, models)
    roots = [
        np.append(model.terms, [move.tree or context.variables[0] for move in moves])
        for model, moves in zip(models, all_moves, strict=True)
    ]
    values, start = context.compute_values(np.concatenate(roots)), 0
    inputs, proposals, elite = [], [], []
    for model, moves in zip(models, all_moves, strict=True):
        middle = start + len(model.terms)
        term_values, tree_values = values[start:middle, :], values[middle : (start := middle + len(moves)), :]
        cofactors = compute_cofactors(context, moves, tree_values, term_values)
        inputs.append((ModelProjection(context, model, term_values), cofactors))
    scorers = build_scorers(candidates, inputs)
    for (_, size_penalty, max_size), moves, scorer in zip(neighborhoods, all_moves, scorers, strict=True):
        projection, model = scorer.projection, scorer.projection.model
        added_nodes, penalties = estimate_size_changes(context, model, moves)
        ranked = scorer.rank_moves(added_nodes, penalties, size_penalty, max_size - model.compute_size(context.store))
        proposals.append(_propose_removal(projection, size_penalty) + _propose_insertions(scorer, moves, ranked))
        elite += [candidates.roots.item(move.candidate_index) for move in ranked[: context.params.elite_moves]]
    return proposals, elite


def sample_moves(rng: np.random.Generator, context: SearchContext, models: Sequence[AdditiveModel]) -> list[list[Move]]:
    """Return, for each model, the move that adds a candidate alone and up to `sampled_moves` random moves."""
    store, moves = context.store, [[Move(MoveKind.ADD_TERM, NULL_NODE)] for _ in models]
    multiply_term, multiply_factors, scale_term, shift_subtree = context.params.move_thresholds
    subtree_moves: list[tuple[int, Move]] = []
    for model_index, model in enumerate(models):
        count = context.params.sampled_moves if len(model.terms) else 0
        for term_index in np.resize(rng.permutation(len(model.terms)), count).tolist():
            term, draw = model.terms.item(term_index), rng.random()
            if draw < multiply_factors:
                cofactor = term if draw < multiply_term else remove_random_factor(rng, store, term)
                moves[model_index].append(Move(MoveKind.ADD_TERM, cofactor))
            else:
                position = 0 if draw < scale_term else int(rng.integers(store.size[term]))
                kind = MoveKind.SHIFT_SUBTREE if position and draw < shift_subtree else MoveKind.SCALE_SUBTREE
                subtree_moves.append((model_index, Move(kind, term, term_index, position)))
    if subtree_moves:
        model_indices, unperturbed = zip(*subtree_moves, strict=True)
        for model_index, move in zip(model_indices, _perturb_subtrees(context, unperturbed), strict=True):
            moves[model_index].append(move)
    return [list(dict.fromkeys(model_moves)) for model_moves in moves]


def estimate_size_changes(context: SearchContext, model: AdditiveModel, moves: Sequence[Move]) -> tuple[Floats, Floats]:
    """Return the change in size, not counting the candidate, and the approximate change in the product penalty.

    Each has one row per move. Column 0 drops no term, and each further column drops one.
    """
    store, compute_penalty, sizes = (
        context.store,
        context.analyzer.compute_product_penalty,
        context.store.size[model.terms],
    )
    added_nodes = np.array([[move.count_added_nodes(store)] for move in moves]) - np.append(0.0, sizes + NODES_PER_TERM)
    added_penalties = np.zeros((len(moves), 1))
    for index, move in enumerate(moves):
        if move.kind is not MoveKind.ADD_TERM:
            added_nodes[index, 1 + move.term_index] = np.inf  # the modified term cannot be dropped
        if move.kind is not MoveKind.SHIFT_SUBTREE:
            added_penalties[index] = compute_penalty(store.size.item(move.tree) + 4)
    penalties = added_penalties - np.array([0.0, *map(compute_penalty, sizes.tolist())])
    return added_nodes, context.description_length.node_penalty * penalties


def compute_cofactors(context: SearchContext, moves: Sequence[Move], tree_values: Array, term_values: Array) -> Array:
    """Return the cofactor of each move from the values of its `tree` (ignored if null) and of the model's terms."""
    cofactors = []
    for index, move in enumerate(moves):
        values = tree_values[index, :] if move.tree else context.xp.ones_like(tree_values[index, :])
        cofactors.append(values if move.kind is MoveKind.ADD_TERM else values - term_values[move.term_index, :])
    return context.xp.stack(cofactors)


def remove_random_factor(rng: np.random.Generator, store: Store, root: int) -> int:
    """Return the product `root` without one factor of its numerator or denominator; NULL_NODE if it has only one."""
    path, node = [], root
    while (operator := OPERATORS.get(store.code.item(node))) in (op.mul, op.div):
        left, right, descends_right = store.left.item(node), store.right.item(node), rng.random() < 0.5
        path.append((operator, left, right, descends_right))
        node = right if descends_right else left
    remainder = NULL_NODE
    for operator, left, right, descends_right in reversed(path):
        left, right = (left, remainder) if descends_right else (remainder, right)
        if operator is op.div and not left:
            left = store.intern_constant(1.0)
        remainder = store.intern_operation(operator, left, right) if left and right else left or right
    return remainder


def _perturb_subtrees(context: SearchContext, moves: Sequence[Move]) -> list[Move]:
    """Replace each move's `tree` by a copy whose subtree is scaled or shifted by a small step."""
    store, xp = context.store, context.xp
    terms, positions = np.array([(move.tree, move.position) for move in moves]).T
    paths = SubtreePaths.from_positions(store, terms, positions)
    is_scaled = np.array([move.kind is MoveKind.SCALE_SUBTREE for move in moves])
    magnitudes = context.execution.to_host(xp.mean(xp.abs(context.compute_values(paths.nodes)), axis=1))
    steps = _RELATIVE_STEP * np.where(is_scaled, 1.0, magnitudes)
    codes = np.where(is_scaled, op.mul.code, op.add.code)
    trees = paths.replace_subtrees(
        store.intern_operations(codes, paths.nodes, store.intern_constants(is_scaled + steps))
    )
    perturbed = zip(moves, trees.tolist(), steps.tolist(), strict=True)
    return [move._replace(tree=tree, step=step) for move, tree, step in perturbed]


def _simplify_changed_term(context: SearchContext, model: AdditiveModel) -> AdditiveModel:
    """Simplify only the term at `unsimplified_index`, because simplification is slow."""
    if (index := model.unsimplified_index) < 0:
        return model
    terms, coefficients = model.terms.copy(), model.coefficients.copy()
    factor, terms[index] = context.analyzer.split_coefficient(terms.item(index))
    coefficients[index] *= factor
    return model._replace(terms=terms, coefficients=coefficients, unsimplified_index=-1)


def _propose_removal(projection: ModelProjection, size_penalty: float) -> list[AdditiveModel]:
    """Return the model without its least useful term if that lowers the penalized loss, otherwise nothing."""
    sizes = projection.context.store.size[projection.model.terms] + NODES_PER_TERM
    losses = projection.estimate_removal_losses() * np.exp(-size_penalty * sizes)
    return [projection.model.remove_term(int(losses.argmin()))] if (losses < 1).any() else []


def _propose_insertions(scorer: MoveScorer, moves: list[Move], ranked: list[ScoredMove]) -> list[AdditiveModel]:
    """Apply the best of the `ranked` moves that give distinct new terms and satisfy the constraints."""
    context, model = scorer.projection.context, scorer.projection.model
    params, analyzer = context.params, context.analyzer
    is_noisy = context.description_length.compute_unexplained_variance(model.loss) > params.noise_threshold
    has_singularity = (analyzer if is_noisy else analyzer.data_range_analyzer).has_singularity
    # A move that introduces the first singularity must gain more than its penalty.
    is_singular = any(map(has_singularity, model.terms.tolist()))
    max_singular_loss = np.inf if is_singular else np.exp(-params.singularity_penalty)
    proposals: list[AdditiveModel] = []
    seen_terms, seen_columns, max_relative_loss = set(model.terms.tolist()), set(), 1.0
    for scored in ranked:
        candidate, move = scorer.candidates.roots.item(scored.candidate_index), moves[scored.cofactor_index]
        if len(proposals) == params.fitted_moves or (scored.cofactor_index, candidate) in seen_columns:
            continue
        if proposals and scored.relative_loss > max_relative_loss:
            break
        if not proposals:  # a move that promises much less than the first rarely wins after the fit
            max_relative_loss = min(scored.relative_loss, 1.0) ** params.min_gain_fraction
        seen_columns.add((scored.cofactor_index, candidate))
        coefficient, updated = scorer.solve_coefficients(scored)
        neighbor = move.insert_candidate(context.store, updated, candidate, coefficient)
        term = neighbor.terms.item(move.term_index)
        if term in seen_terms or (scored.relative_loss > max_singular_loss and has_singularity(term)):
            continue
        seen_terms.add(term)
        neighbor = neighbor if scored.dropped_index < 0 else neighbor.remove_term(scored.dropped_index)
        if not analyzer.checker or analyzer.check_constraints(np.array([neighbor.build_formula(context.store)]))[0]:
            proposals.append(neighbor._replace(unsimplified_index=neighbor.terms.tolist().index(term)))
    return proposals
