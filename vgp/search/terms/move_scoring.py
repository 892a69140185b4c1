"""Estimates of the loss after each of thousands of moves, from one matrix product.

A move adds the column ``cofactor * candidate`` to a model and may drop one term. Let Q be an orthonormal basis of the
model and r its residual. Adding a column c reduces the squared error by (r·c)² / (|c|² - |Qc|²). For all cofactors and
candidates those inner products are ``(cofactor * [r; Q]) @ candidates.T``, so no column is ever formed.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, batched, pairwise
from typing import Any, NamedTuple

import numpy as np

from vgp.arrays import Array, Floats, Ints, Namespace
from vgp.optimization.subset_selection import normalize_columns
from vgp.search.terms.additive_model import AdditiveModel
from vgp.search.terms.context import SearchContext

_MODELS_PER_PRODUCT = 4  # bounds the memory for many islands


class CandidateMatrix:
    """The values of the candidate terms `roots` at unit norm, with their sizes and penalties."""

    def __init__(self, context: SearchContext, roots: Ints, dtype: Any, is_noisy: bool) -> None:
        xp, params, self.roots = context.xp, context.params, roots
        self.values, scales = normalize_columns(xp, context.compute_values(roots), dtype)
        self.squares, self.scales = xp.square(self.values), context.execution.to_host(scales)
        self.sizes = context.analyzer.compute_complexities(roots)
        # A candidate that is concentrated on a few rows fits their noise and generalizes badly.
        is_spike = context.execution.to_host(xp.vecdot(self.squares, self.squares)) > params.spike_threshold
        self.penalties = params.spike_penalty * is_noisy * is_spike


class ModelProjection:
    """The QR factorization of a model's weighted terms. For a non-quadratic loss, that of its Newton step.

    Attributes
    ----------
    basis : array of shape (1 + term_count, row_count)
        Orthonormal; the first vector is the offset's.
    inverse : ndarray of shape (term_count, 1 + term_count)
        The rows of R⁻¹, which map components in `basis` to coefficients.
    unique_directions : ndarray of shape (term_count, 1 + term_count)
        For each term, the unit vector in `basis` that is orthogonal to all other terms.
    unique_components : ndarray of shape (term_count,)
        The component of the target along each of those.
    """

    def __init__(self, context: SearchContext, model: AdditiveModel, term_values: Array) -> None:
        execution, objective, xp = context.execution, context.device_objective, context.xp
        self.context, self.model = context, model
        predictions = execution.to_device(model.coefficients) @ term_values + model.offset
        hessian_weights = objective.compute_curvatures(predictions) * objective.weights
        self.sqrt_weights = xp.sqrt(hessian_weights)
        means = term_values @ hessian_weights / xp.sum(hessian_weights)
        columns = xp.concat((self.sqrt_weights[None, :], (term_values - means[:, None]) * self.sqrt_weights))
        basis, triangle = xp.linalg.qr(columns.T)
        self.basis, self.term_means = basis.T, execution.to_host(means)
        negative_gradient = -objective.compute_gradients(predictions) * objective.weights
        working_residual = xp.where(hessian_weights > 0, negative_gradient / self.sqrt_weights, 0.0)
        components = self.basis @ working_residual
        self.residual = working_residual - components @ self.basis

        square = np.zeros((len(model.terms) + 1,) * 2)
        square[: triangle.shape[0]] = execution.to_host(triangle)
        np.fill_diagonal(square, np.where(np.diagonal(square) != 0, np.diagonal(square), 1e-100))
        self.inverse = np.linalg.inv(square)[1:, : triangle.shape[0]]
        self.coefficients = model.coefficients + self.inverse @ execution.to_host(components)
        norms = np.linalg.norm(self.inverse, axis=1)
        self.unique_directions, self.unique_components = self.inverse / norms[:, None], self.coefficients / norms
        self.excess_loss = float(context.description_length.compute_excess_loss(model.loss))
        if not objective.loss.curvature:  # the score of a robust loss excludes gross outliers
            self.excess_loss = min(self.excess_loss, float(np.exp(model.score)))
        self.residual_scale = (2 * self.excess_loss) ** 0.5

    def estimate_removal_losses(self) -> Floats:
        """Return the loss after dropping each term, relative to the model's loss."""
        losses: Floats = 1 + self.unique_components**2 / (2 * self.excess_loss)
        return losses


class ScoredMove(NamedTuple):
    """The addition of one column, possibly in exchange for a term."""

    relative_loss: float  # estimated, with penalties; below 1 is an improvement
    cofactor_index: int
    dropped_index: int  # of a term, or -1
    candidate_index: int


class MoveScorer:
    """The inner products of every column ``cofactor * candidate`` with one model's residual and basis."""

    def __init__(
        self, projection: ModelProjection, candidates: CandidateMatrix, scales: Array, products: Array, norms: Array
    ) -> None:
        """`build_scorers` computes the cofactors' `scales`, the inner `products` and the columns' squared `norms`."""
        self.projection, self.candidates, self.execution = projection, candidates, projection.context.execution
        xp, dtype, squared_norms = self.execution.xp, candidates.values.dtype, norms[:, None, :]
        self.cofactor_scales, self.residual_scale = self.execution.to_host(scales), projection.residual_scale
        products = xp.reshape(products, (scales.shape[0], -1, products.shape[1]))
        self.correlations, self.components = products[:, :1, :], products[:, 1:, :]
        orthogonal = xp.maximum(squared_norms - xp.sum(xp.square(self.components), axis=1, keepdims=True), 0.0)
        # Padded by the rounding error of the subtraction, so that a column already in the model gains nothing.
        finfo = xp.finfo(dtype)
        self.orthogonal_squared_norms = orthogonal + 100 * finfo.eps * squared_norms + finfo.smallest_normal

    def rank_moves(
        self, added_nodes: Floats, penalties: Floats, size_penalty: float, max_nodes: int
    ) -> list[ScoredMove]:
        """Pair the best candidate with each cofactor and dropped term. Return the best `inspected_moves`, in order.

        Parameters
        ----------
        added_nodes, penalties : ndarray of shape (cofactor_count, 1 + term_count)
            The change in size, not counting the candidate, and the penalty in log loss. Column 0 drops no term.
        size_penalty : float
            In log loss per node.
        max_nodes : int
            The maximum increase in size.
        """
        execution, xp, projection, candidates = self.execution, self.execution.xp, self.projection, self.candidates
        dtype = candidates.values.dtype

        def to_device(array: Floats | Ints) -> Array:
            return execution.backend.asarray(array, dtype)

        # Dropping a term returns its unique direction to both the residual and the column.
        directions = np.vstack((np.zeros(projection.inverse.shape[1]), projection.unique_directions))
        column_parts = to_device(directions) @ self.components
        target_parts = to_device(np.append(0.0, projection.unique_components / self.residual_scale)[:, None])
        squared_norms = self.orthogonal_squared_norms + xp.square(column_parts)
        gains = xp.square(self.correlations + target_parts * column_parts) / squared_norms
        removal_losses = 1 + xp.square(target_parts)
        losses = xp.maximum(removal_losses - gains, 10 * xp.finfo(dtype).eps * removal_losses)
        losses = losses * to_device(np.exp(size_penalty * candidates.sizes + candidates.penalties))
        losses = xp.where(to_device(candidates.sizes) <= to_device(max_nodes - added_nodes[..., None]), losses, xp.inf)
        best_candidates = execution.backend.to_host(xp.argmin(losses, axis=2))
        best_losses = execution.to_host(xp.min(losses, axis=2)) * np.exp(size_penalty * added_nodes + penalties)
        order = np.argsort(best_losses, axis=None, kind="stable")[
            : min(np.isfinite(best_losses).sum(), projection.context.params.inspected_moves)
        ]
        index = cofactors, choices = np.unravel_index(order, best_losses.shape)
        fields = best_losses[index], cofactors, choices - 1, best_candidates[index]
        return list(map(ScoredMove, *(field.tolist() for field in fields)))

    def solve_coefficients(self, move: ScoredMove) -> tuple[float, AdditiveModel]:
        """Return the coefficient of the new column after `move`, and the model with the other coefficients updated.

        A dropped term remains in that model with a zero coefficient.
        """
        projection, model, to_host = self.projection, self.projection.model, self.execution.to_host
        components, (correlation,), (squared_norm,) = (
            to_host(array[move.cofactor_index, :, move.candidate_index])
            for array in (self.components, self.correlations, self.orthogonal_squared_norms)
        )
        direction, target_part = np.zeros_like(components), 0.0
        if move.dropped_index >= 0:
            direction = projection.unique_directions[move.dropped_index]
            target_part = projection.unique_components[move.dropped_index]
        column_part = direction @ components
        coefficient = (correlation * self.residual_scale + target_part * column_part) / (squared_norm + column_part**2)
        replaced = coefficient * components + (target_part - coefficient * column_part) * direction
        coefficients = projection.coefficients - projection.inverse @ replaced
        offset = model.offset - (coefficients - model.coefficients) @ projection.term_means
        offset -= replaced[0] / to_host(projection.basis[0, :] @ projection.sqrt_weights)
        coefficient = coefficient * self.cofactor_scales[move.cofactor_index]
        return coefficient * self.candidates.scales[move.candidate_index], AdditiveModel(
            model.terms, coefficients, offset
        )


def build_scorers(candidates: CandidateMatrix, models: Sequence[tuple[ModelProjection, Array]]) -> Iterator[MoveScorer]:
    """Yield the scorer of each projection with its cofactors. Several models share one pass over `candidates`."""
    dtype = candidates.values.dtype
    for batch in batched(models, _MODELS_PER_PRODUCT, strict=False):
        xp, scales, rows, squares = batch[0][0].context.xp, [], [], []
        for projection, cofactors in batch:
            cofactors, cofactor_scales = normalize_columns(xp, cofactors * projection.sqrt_weights, dtype)
            residual = projection.residual[None, :] / projection.residual_scale
            vectors = xp.astype(xp.concat((residual, projection.basis)), dtype)
            scales.append(cofactor_scales)
            rows.append(xp.reshape(cofactors[:, None, :] * vectors, (-1, vectors.shape[1])))
            squares.append(xp.square(cofactors))
        products = _multiply_blocks(xp, rows, candidates.values.T)
        norms = _multiply_blocks(xp, squares, candidates.squares.T)
        for (projection, _), *arrays in zip(batch, scales, products, norms, strict=True):
            yield MoveScorer(projection, candidates, *arrays)


def _multiply_blocks(xp: Namespace, blocks: Sequence[Array], matrix: Array) -> list[Array]:
    """Return ``block @ matrix`` for each of `blocks`, from one product."""
    product, offsets = xp.concat(blocks) @ matrix, accumulate((block.shape[0] for block in blocks), initial=0)
    return [product[start:stop, :] for start, stop in pairwise(offsets)]
