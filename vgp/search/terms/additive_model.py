"""Additive models and their batched fit by variable projection."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.expressions import NULL_NODE, Store
from vgp.operators import CONSTANT
from vgp.operators import builtin as op
from vgp.optimization.levenberg_marquardt import AdditiveModelBatch, VariableProjectionSolver
from vgp.search.prior.shapes import ShapeProbes
from vgp.search.terms.context import SearchContext
from vgp.search.terms.scoring import compute_constraint_penalties, score_models
from vgp.search.terms.shape_fitting import constrain_coefficients

NODES_PER_TERM = 3  # the coefficient, the multiplication and the addition


class AdditiveModel(NamedTuple):
    """The model ``offset + sum(coefficients * terms)``."""

    terms: Ints
    coefficients: Floats
    offset: float
    loss: float = np.inf  # the mean loss; infinite until the model is fitted
    score: float = np.inf
    unsimplified_index: int = -1  # of the term that has changed since it was last simplified, or -1

    @classmethod
    def from_terms(cls, terms: Ints) -> AdditiveModel:
        """Return an unfitted model with zero coefficients."""
        return cls(terms, np.zeros(len(terms)), 0.0)

    def compute_size(self, store: Store) -> int:
        """Return the node count of `build_formula`."""
        return 1 + sum(store.size[self.terms].tolist()) + NODES_PER_TERM * len(self.terms)

    def remove_term(self, index: int) -> AdditiveModel:
        """Return an unfitted copy without the term at `index`."""
        is_kept = np.arange(len(self.terms)) != index
        return AdditiveModel(self.terms[is_kept], self.coefficients[is_kept], self.offset)

    def add_term(self, term: int, coefficient: float) -> AdditiveModel:
        """Return an unfitted copy with `term` appended."""
        return AdditiveModel(np.append(self.terms, term), np.append(self.coefficients, coefficient), self.offset)

    def build_formula(self, store: Store) -> int:
        """Return the root of the model as one tree."""
        total, offset = (
            build_weighted_sum(store, self.terms, self.coefficients),
            store.intern_constant(self.offset, trainable=True),
        )
        return store.intern_operation(op.add, total, offset) if total else offset


EMPTY_MODEL = AdditiveModel.from_terms(np.empty(0, np.intp))


def build_weighted_sum(store: Store, terms: Ints, coefficients: Floats) -> int:
    """Return the root of ``sum(coefficients * terms)``, or `NULL_NODE` if there are no terms."""
    root = NULL_NODE
    for term, coefficient in zip(terms.tolist(), coefficients.tolist(), strict=True):
        product = store.intern_operation(op.mul, store.intern_constant(coefficient, trainable=True), term)
        root = store.intern_operation(op.add, root, product) if root else product
    return root


def split_into_terms(context: SearchContext, root: int) -> AdditiveModel:
    """Return the unfitted model that results from splitting `root` at its outermost additions and subtractions."""
    store, model, stack = context.store, EMPTY_MODEL, [(root, 1.0)]
    while stack:
        node, sign = stack.pop()
        code = store.code.item(node)
        if code in (op.add.code, op.sub.code):
            stack += (store.right.item(node), sign if code == op.add.code else -sign), (store.left.item(node), sign)
        elif code == CONSTANT:
            model = model._replace(offset=model.offset + sign * store.value.item(node))
        else:
            coefficient, term = context.analyzer.split_coefficient(node)
            model = model.add_term(term, sign * coefficient)
    return model


def fit_models(
    context: SearchContext,
    models: Sequence[AdditiveModel],
    iterations: int,
    trainable_only: bool = False,
    compute_scores: bool = True,
) -> list[AdditiveModel]:
    """Solve for the coefficients of `models` and tune the constants inside their terms, in one batch.

    With `trainable_only`, constants without the trainable flag, such as the exponents of monomials, are held fixed.
    Without `compute_scores`, the score of each result is its mean loss.
    """
    terms = np.full((len(models), max([1, *(len(model.terms) for model in models)])), NULL_NODE)
    coefficients, offsets = np.zeros(terms.shape), np.zeros(len(models))
    for index, model in enumerate(models):
        terms[index, : len(model.terms)] = model.terms
        if not context.device_objective.is_quadratic:  # least squares needs no start, and is most precise from zero
            coefficients[index, : len(model.terms)], offsets[index] = model.coefficients, model.offset
    start = AdditiveModelBatch(terms, coefficients, offsets, np.ones(len(models), bool))
    solver = VariableProjectionSolver(context.evaluator, context.objective, context.store, start, trainable_only)
    batch, losses = solver.run(iterations)
    scores = score_models(context, solver, losses) if compute_scores else losses
    results = [
        model._replace(
            terms=batch.terms[index, : len(model.terms)],
            coefficients=batch.coefficients[index, : len(model.terms)],
            offset=batch.offsets.item(index),
            loss=losses.item(index),
            score=scores.item(index),
        )
        for index, model in enumerate(models)
    ]
    if compute_scores and context.analyzer.checker:
        results = _constrain_models(context, results, context.shapes.probes) if context.shapes else results
        roots = np.array([model.build_formula(context.store) for model in results])
        scores = [model.score for model in results] + compute_constraint_penalties(context, roots)
        return [model._replace(score=score) for model, score in zip(results, scores.tolist(), strict=True)]
    return results


def _constrain_models(context: SearchContext, models: list[AdditiveModel], probes: ShapeProbes) -> list[AdditiveModel]:
    """Return `models`, with new coefficients in those that violate a shape constraint at one of `probes`."""
    results, margin = models.copy(), context.params.shape_margins[0]
    for index, solution, loss in constrain_coefficients(context, [each[:3] for each in models], [probes], margin, True):
        model = models[index]
        results[index] = model._replace(score=np.inf)
        if np.isfinite(model.score + loss):
            old_length, new_length = context.description_length.compute_lengths(
                np.array([model.loss, loss]), 0
            ).tolist()
            model = model._replace(coefficients=solution[:-1], offset=solution.item(-1), loss=loss)
            results[index] = model._replace(score=model.score + new_length - old_length)
    return results
