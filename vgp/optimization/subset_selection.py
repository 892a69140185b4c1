"""Subset selection for linear least squares: forward, backward, stepwise and beam search.

In this module `columns` has shape (column_count, row_count), and RSS is the residual sum of squares.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from vgp.arrays import Array, Floats, Ints, Namespace
from vgp.evaluation.context import ExecutionContext

EXACT_RSS = 1e-13  # the updates of `search_beam` cannot distinguish a smaller relative RSS from zero
_BLOCK_COUNT = 48  # a subset is extended by the best column of each block, which keeps the beam diverse
_LOG_RSS_PER_COST = 0.02  # breaks near ties between columns in favor of the lower cost


class Projection(NamedTuple):
    """Columns and targets from which the span of the selected columns has been removed."""

    columns: Floats
    targets: Floats  # (target_count, row_count)

    @property
    def rss(self) -> float:
        """The RSS of the selected columns, summed over the targets."""
        return float(np.square(self.targets).sum())

    def add_columns(self, indices: list[int]) -> Projection:
        """Return the projection after the columns at `indices` are selected too."""
        basis = np.linalg.qr(self.columns[indices].T).Q
        return Projection(*(matrix - matrix @ basis @ basis.T for matrix in self))

    def compute_rss_after_addition(self, min_squared_norm: float) -> Floats:
        """Return the RSS after adding each column; infinity if its squared norm is at most `min_squared_norm`."""
        squared_norms = np.vecdot(self.columns, self.columns)
        is_independent = squared_norms > min_squared_norm
        coefficients = self.columns @ self.targets.T / np.where(is_independent, squared_norms, np.inf)[:, None]
        rss = self.rss - np.square(coefficients).sum(axis=1) * squared_norms
        for index in np.flatnonzero(rss < 1e-6 * self.rss):  # the subtraction has cancelled most digits
            rss[index] = np.square(self.targets - np.outer(coefficients[index], self.columns[index])).sum()
        return np.where(is_independent, rss, np.inf)


def select_forward(
    columns: Floats,
    targets: Floats,
    penalties: Floats,
    count: int,
    required_count: int = 0,
    max_correlation: float = 1.0,
) -> list[int]:
    """Select columns one at a time, each minimizing ``log(RSS) + penalty``.

    Parameters
    ----------
    columns : ndarray of shape (column_count, row_count)
        Each has unit norm or is zero.
    targets : ndarray of shape (target_count, row_count)
        Each has unit norm. The RSS is summed over them.
    penalties : ndarray of shape (column_count,)
    count : int
        The number of columns to select. Fewer are returned only if no admissible column is left.
    required_count : int
        The first `required_count` columns are selected first, in order.
    max_correlation : float
        A column is inadmissible if its absolute inner product with a selected column exceeds this.

    Returns
    -------
    list of int
        Column indices in order of selection.
    """
    basis, residuals, selected = columns[:0], targets, list[int]()
    squared_norms = np.vecdot(columns, columns)  # outside the span of `basis`; 0 if inadmissible
    while len(selected) < count and (is_admissible := squared_norms > 1e-10).any():
        gains = np.square(residuals @ columns.T).sum(axis=0) / np.where(is_admissible, squared_norms, 1.0)
        lengths = np.log(np.maximum(np.square(residuals).sum() - gains, 1e-15)) + penalties
        is_required = len(selected) < required_count
        selected.append(len(selected) if is_required else int(np.where(is_admissible, lengths, np.inf).argmin()))
        if max_correlation < 1:
            squared_norms[np.abs(columns @ columns[selected[-1]]) > max_correlation] = 0.0
        direction = columns[selected[-1]]
        for _ in range(2):  # Gram-Schmidt needs a second pass for nearly dependent columns
            direction = direction - basis @ direction @ basis
        direction /= np.linalg.norm(direction) + 1e-300
        basis, residuals = np.vstack((basis, direction)), residuals - np.outer(residuals @ direction, direction)
        squared_norms -= np.square(columns @ direction)
    return selected


def search_stepwise(
    columns: Floats,
    target: Floats,
    sizes: Ints,
    compute_lengths: Callable[[Floats, Ints, Ints], Floats],
    starts: Iterable[Iterable[int]],
    max_count: int,
) -> Iterator[tuple[list[int], Floats]]:
    """From each start, add, drop or swap one column at a time while the description length decreases.

    Parameters
    ----------
    columns : ndarray of shape (column_count, row_count)
        Each has a finite, nonzero norm.
    target : ndarray of shape (row_count,)
    sizes : ndarray of shape (column_count,)
        The size of a subset is the sum of those of its columns.
    compute_lengths : callable
        Maps the mean squared errors, sizes and column counts of subsets to their description lengths.
    starts : iterable of iterable of int
        Initial subsets. One with more than `max_count` columns is skipped.
    max_count : int
        The maximum number of columns in a subset.

    Yields
    ------
    indices : list of int
        A nonempty local optimum. A descent that joins an earlier one yields nothing.
    coefficients : ndarray
        The least-squares coefficients of those columns.
    """
    norms = np.linalg.norm(columns, axis=1)
    # The triangular factor gives the same RSS as the rows do, and is shorter.
    triangle = np.linalg.qr(np.vstack((columns / norms[:, None], target)).T, mode="r").T
    empty = Projection(triangle[:-1], triangle[-1:])

    def find_best_extension(subset: frozenset[int]) -> tuple[float, frozenset[int]]:
        projection = empty.add_columns(indices := sorted(subset))
        rss = np.append(projection.rss, projection.compute_rss_after_addition(1e-20))
        counts = len(subset) + (np.arange(len(rss)) > 0)
        lengths = compute_lengths(rss / len(target), sizes[indices].sum() + np.append(0, sizes), counts)
        best = int(np.where(counts <= max_count, lengths, np.inf).argmin())
        return float(lengths[best]), subset | {best - 1} if best else subset

    visited = set[frozenset[int]]()
    for subset in map(frozenset, starts):
        length = np.inf
        while len(subset) <= max_count and subset not in visited:
            visited.add(subset)
            bases = [subset, *(subset - {index} for index in sorted(subset))]
            best_length, best = min(map(find_best_extension, bases), key=lambda move: move[0])
            if best != subset and best_length < length:
                length, subset = best_length, best
            elif indices := sorted(subset):
                yield indices, np.linalg.lstsq(empty.columns[indices].T, empty.targets[0])[0] / norms[indices]


def eliminate_backward(
    columns: Floats, target: Floats, penalties: Floats, max_count: float = np.inf
) -> tuple[Ints, Floats, float]:
    """Drop columns while ``log(RSS)`` rises by less than their penalty, or more than `max_count` are left.

    Parameters
    ----------
    columns : ndarray of shape (column_count, row_count)
        A column that is zero, not finite or linearly dependent on earlier ones is always dropped.
    target : ndarray of shape (row_count,)
    penalties : ndarray of shape (column_count,)
    max_count : float

    Returns
    -------
    indices : ndarray
        The remaining columns.
    coefficients : ndarray
        Their least-squares coefficients.
    length : float
        ``log(RSS)`` plus their penalties.
    """
    norms = np.linalg.norm(columns, axis=1)
    kept, floor = np.flatnonzero((norms > 0) & np.isfinite(norms)), 1e-24 * (target @ target) + 1e-300
    while len(kept):
        triangle = np.zeros((len(kept) + 1,) * 2)
        factor = np.linalg.qr(np.vstack((columns[kept] / norms[kept, None], target)).T, mode="r")
        triangle[: len(factor)] = factor
        diagonal = np.abs(np.diagonal(triangle)[:-1])
        if (diagonal < 1e-13).any():
            kept = np.delete(kept, diagonal.argmin())
            continue
        inverse, rss = np.linalg.inv(triangle[:-1, :-1]), triangle[-1, -1] ** 2 + floor
        factored_count = len(kept)
        while len(kept):
            coefficients, variances = inverse @ triangle[:-1, -1], np.vecdot(inverse, inverse)
            increases = coefficients**2 / variances
            changes = np.log1p(increases / rss) - penalties[kept]
            if not changes[index := changes.argmin()] < 0 and len(kept) <= max_count:
                break
            # The rows of `inverse` are the dual basis. Without a column, the others lose their component along its row.
            inverse = inverse - np.outer(inverse @ inverse[index] / variances[index], inverse[index])
            is_kept = np.arange(len(kept)) != index
            inverse, kept, rss = inverse[is_kept], kept[is_kept], rss + increases[index]
        if len(kept) == factored_count:  # otherwise factor again, since the updates lose digits
            return kept, coefficients / norms[kept], float(np.log(rss) + penalties[kept].sum())
    return kept, np.empty(0), float(np.log(target @ target + floor))


def search_beam(
    context: ExecutionContext, columns: Array, target: Array, costs: Floats, width: int, max_count: int
) -> Iterator[tuple[Ints, Floats]]:
    """Run orthogonal least squares as a beam search over a large dictionary on the device.

    Parameters
    ----------
    context : ExecutionContext
    columns : array of shape (column_count, row_count)
        Each has unit norm or is zero.
    target : array of shape (row_count,)
    costs : ndarray of shape (column_count,)
        Of two subsets with nearly equal RSS, the one with the lower total cost ranks first.
    width : int
        The number of subsets that are extended at each level.
    max_count : int
        The number of levels.

    Yields
    ------
    subsets : ndarray of shape (subset_count, level)
        Subsets of 1, 2, ... columns, best first.
    relative_rss : ndarray of shape (subset_count,)
        The RSS of each, divided by the squared norm of `target`.
    """
    xp, column_count = context.xp, columns.shape[0]
    block_size = -(-column_count // _BLOCK_COUNT)
    block_count = -(-column_count // block_size)
    cost_factors = context.to_device(np.exp(_LOG_RSS_PER_COST * costs))
    residuals = (target / xp.linalg.vector_norm(target))[None, :]
    bases, subsets = context.empty(1, 0, columns.shape[1]), np.empty((1, 0), np.intp)
    correlations, squared_norms = residuals @ columns.T, xp.ones_like(cost_factors)[None, :]
    for _ in range(max_count):
        context.poll()
        gains = xp.square(correlations) / (xp.abs(squared_norms) + 1e-14)
        scores = context.empty(len(subsets), block_count * block_size)
        scores[:, :column_count] = xp.abs(xp.vecdot(residuals, residuals)[:, None] - gains) * cost_factors
        scores[:, column_count:] = xp.inf
        scores = xp.reshape(scores, (len(subsets) * block_count, block_size))
        parents, blocks = np.divmod(np.arange(scores.shape[0]), block_count)
        added = blocks * block_size + context.backend.to_host(xp.argmin(scores, axis=1))
        parent_factors = np.exp(_LOG_RSS_PER_COST * costs[subsets].sum(axis=1))[parents]
        subsets = np.column_stack((subsets[parents], added))
        order = _rank_distinct_subsets(subsets, context.to_host(xp.min(scores, axis=1)) * parent_factors)
        if not len(order := order[: max(width, _BLOCK_COUNT)]):
            return
        parents, subsets = parents[order], subsets[order]

        bases = xp.take(bases, context.backend.asarray(parents), axis=0)
        directions = context.take_rows(columns, added[order])
        for _ in range(2):  # Gram-Schmidt needs a second pass for nearly dependent columns
            directions = directions - ((bases @ directions[..., None]).mT @ bases)[:, 0, :]
            directions = directions / (xp.linalg.vector_norm(directions, axis=1, keepdims=True) + 1e-300)
        residuals = context.take_rows(residuals, parents)
        components = xp.vecdot(residuals, directions)[:, None]
        residuals = residuals - components * directions
        yield subsets, context.to_host(xp.vecdot(residuals, residuals))

        beam = slice(0, min(width, len(subsets)))
        subsets, residuals = subsets[beam], residuals[beam, :]
        bases = xp.concat((bases, directions[:, None, :]), axis=1)
        overlaps = directions[beam, :] @ columns.T
        correlations = context.take_rows(correlations, parents[beam]) - components[beam, :] * overlaps
        squared_norms = context.take_rows(squared_norms, parents[beam]) - xp.square(overlaps)


def normalize_columns(xp: Namespace, columns: Array, dtype: object) -> tuple[Array, Array]:
    """Scale each column to unit norm.

    Returns
    -------
    columns : array
        In `dtype`. A column that is zero or not finite becomes zero.
    scales : array
        The factor that each column was multiplied by.
    """
    norms = xp.sqrt(xp.vecdot(columns, columns))
    is_valid = xp.isfinite(norms) & (norms > 0)
    scales = xp.where(is_valid, 1 / norms, 0.0)
    if xp is np:  # casting inside the ufunc avoids a temporary, which for long columns costs more than the product
        normalized = np.multiply(columns, scales[:, None], out=xp.empty_like(columns, dtype), casting="same_kind")
    else:
        normalized = xp.astype(columns * scales[:, None], dtype, copy=False)
    normalized[~is_valid] = 0.0
    return normalized, scales


def _rank_distinct_subsets(subsets: Ints, scores: Floats) -> Ints:
    """Return the indices of the distinct subsets that have a finite score and no repeated column, best first."""
    order = np.argsort(scores, kind="stable")
    members = np.sort(subsets[order], axis=1)
    is_valid = np.isfinite(scores[order]) & (np.diff(members, axis=1) > 0).all(axis=1)
    hashes = members[is_valid] @ (1_000_003 ** np.arange(members.shape[1]))
    distinct: Ints = order[is_valid][np.sort(np.unique(hashes, return_index=True)[1])]
    return distinct
