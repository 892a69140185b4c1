"""Sparse regression on the products of powers of given factors, without enumerating them.

Each round scores the product of every selected term with every member of a small dictionary, adds the best ones and
applies backward elimination. The terms that are reachable therefore grow with each round.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats, Ints, Mask
from vgp.optimization.subset_selection import eliminate_backward, select_forward

EXACT_RELATIVE_RSS = 1e-22
_SKETCH_SIZE = 6  # random vectors that estimate the norm of a candidate outside the span of the selected terms
_SHORTLIST_SIZE = 160  # candidates whose gain is computed exactly
# Besides the selected terms, these are multiplied by the dictionary: its cheapest members, random members, and selected
# terms less one factor.
_LOW_COST_PARENTS, _RANDOM_PARENTS, _REDUCED_PARENTS = 20, 12, 24
_LOG_GAIN_PER_COST = 0.15  # in the shortlist
_LOG_RSS_PER_COST = 0.03  # in the forward selection
_MIN_RELATIVE_NORM = 1e-9  # of a candidate outside the span of the selected terms
_MIN_PROGRESS, _MAX_STAGNANT_ROUNDS = 0.3, 2  # in penalized log RSS


class Products(NamedTuple):
    """Products of powers of the factors. Each belongs to a block, whose cofactor multiplies it in a regression."""

    exponents: Floats  # (product_count, factor_count)
    values: Floats  # (product_count, row_count)
    blocks: Ints

    def select(self, index: Ints | Mask | slice) -> Products:
        """Return the products at `index`."""
        return Products(*(array[index] for array in self))  # type: ignore[arg-type]

    def concatenate(self, *others: Products) -> Products:
        """Return these products followed by `others`."""
        return Products(*map(np.concatenate, zip(self, *others, strict=True)))

    def multiply(self, other: Products, power: float = 1) -> Products:
        """Return the elementwise products with ``other**power``, in the blocks of `self`."""
        values = self.values * (other.values if power == 1 else other.values**power)
        return Products(self.exponents + power * other.exponents, values, self.blocks)

    def move_to_block(self, block: int) -> Products:
        """Return the same products in `block`."""
        return self._replace(blocks=np.full(len(self.blocks), block))

    def compute_keys(self) -> Floats:
        """Return a hash of the exponents and the block of each product."""
        weights = np.sqrt(np.pi * np.arange(2, self.exponents.shape[1] + 2) + math.e)
        keys: Floats = (self.exponents @ weights + 1e4 * self.blocks).round(7)
        return keys


class SparseSum(NamedTuple):
    """A linear combination of products."""

    terms: Products
    coefficients: Floats

    @property
    def values(self) -> Floats:
        """The sum on each row, without cofactors."""
        return self.coefficients @ self.terms.values

    def select(self, index: Ints | Mask | slice) -> SparseSum:
        """Return the sum of the terms at `index`."""
        return SparseSum(self.terms.select(index), self.coefficients[index])

    def select_block(self, block: int) -> SparseSum:
        """Return the sum of the terms in `block`, moved to block 0."""
        terms, coefficients = self.select(self.terms.blocks == block)
        return SparseSum(terms.move_to_block(0), coefficients)

    def add(self, other: SparseSum, scale: float = 1.0) -> SparseSum:
        """Return ``self + scale*other``, with like terms combined."""
        terms = self.terms.concatenate(other.terms)
        _, first, inverse = np.unique(terms.compute_keys(), return_index=True, return_inverse=True)
        coefficients = np.append(self.coefficients, scale * other.coefficients)
        return SparseSum(terms.select(first), np.bincount(inverse, coefficients, len(first)).astype(float))


def compute_product_costs(exponents: Floats, factor_costs: Floats) -> Floats:
    """Return roughly the negative log prior of each product. The last axis of `exponents` is that of the factors."""
    used = np.flatnonzero(exponents.any(axis=tuple(range(exponents.ndim - 1))))
    exponents = exponents[..., used]
    extra = 0.6 * np.maximum(np.abs(exponents) - 1, 0) + 0.8 * (exponents != exponents.round()) + 0.25 * (exponents < 0)
    costs: Floats = (exponents != 0) @ factor_costs[used] + extra.sum(axis=-1)
    return costs


class ProductDictionary(NamedTuple):
    """The multipliers of a `ProductRegression`, cheapest first and starting with the constant 1, and their factors."""

    products: Products
    costs: Floats
    factor_values: Floats
    factor_costs: Floats

    def remove_factors(self, terms: Products) -> Products:
        """Return each of `terms` once for each of its factors, without that factor."""
        indices, factors = np.nonzero(terms.exponents)
        exponents, values, blocks = terms.select(indices)
        positions = np.arange(len(indices)), factors
        values /= self.factor_values[factors] ** exponents[positions][:, None]
        exponents[positions] = 0
        return Products(exponents, values, blocks)


class Selection(NamedTuple):
    """How many terms `ProductRegression.select_terms` adds and keeps. Penalties are in log RSS times the row count."""

    added_terms: int  # per round
    max_terms: int
    term_penalty: float
    cost_penalty: float  # per unit of cost


class ProductFit(NamedTuple):
    """The relation ``target_coefficient*target = sum(cofactors*terms) + nuisance_coefficients @ nuisance``."""

    total: SparseSum
    target_coefficient: float
    nuisance_coefficients: Floats
    relative_rss: float


@dataclass
class ProductRegression:
    """The regression of `target` on the products times the cofactor of their block.

    Attributes
    ----------
    target, weights : ndarray of shape (row_count,)
        The residuals are multiplied by `weights`.
    cofactors : list of ndarray
        One for each block.
    block_costs : list of float
        What each block adds to the cost of its terms.
    nuisance : ndarray of shape (column_count, row_count) or None
        Columns that are in every fit.
    homogeneous_block : int
        A block whose cofactor is `target`, or -1. Its columns are made orthogonal to `target`, which rules out the
        trivial relation in which their products approximate 1.

    Raises
    ------
    FloatingPointError
        If the weighted target is zero or not finite, or a nuisance column is not finite.
    """

    target: Floats
    weights: Floats
    cofactors: list[Floats]
    block_costs: list[float]
    nuisance: Floats | None = None
    homogeneous_block: int = -1

    def __post_init__(self) -> None:
        self._norm = np.linalg.norm(self.target * self.weights)
        self._target = self.target * self.weights / self._norm
        self._cofactors = np.array(self.cofactors) * self.weights
        self._nuisance = self._cofactors[:0] if self.nuisance is None else self.nuisance * self.weights
        if not (np.isfinite(self._target).all() and np.isfinite(np.square(self._nuisance)).all()):
            raise FloatingPointError("The weighted target or a nuisance column is not finite.")
        self._basis = np.linalg.qr(self._nuisance.T).Q

    def select_terms(
        self,
        rng: np.random.Generator,
        dictionary: ProductDictionary,
        selection: Selection,
        max_rounds: int,
        start: Products | None = None,
    ) -> ProductFit:
        """Add to and eliminate from the terms `start` until the fit is exact or stagnant, and return the best fit."""
        terms = dictionary.products.select(slice(0)) if start is None else start
        best_length, stagnant_rounds = np.inf, 0
        for _ in range(max_rounds):
            extended = terms.concatenate(self._select_additions(rng, dictionary, selection.added_terms, terms))
            fit, length = self._fit_significant_terms(dictionary, selection, extended)
            terms, stagnant_rounds = fit.total.terms, (stagnant_rounds + 1) * (length > best_length - _MIN_PROGRESS)
            if length < best_length:
                best, best_length = fit, length
            if fit.relative_rss < EXACT_RELATIVE_RSS or stagnant_rounds == _MAX_STAGNANT_ROUNDS:
                break
        return best

    def eliminate_terms(self, dictionary: ProductDictionary, selection: Selection, terms: Products) -> ProductFit:
        """Return the fit of `terms` after backward elimination."""
        return self._fit_significant_terms(dictionary, selection, terms)[0]

    def _compute_columns(self, terms: Products) -> tuple[Floats, Floats]:
        """Return the weighted columns, scaled to unit norm before any projection, and their norms."""
        columns = self._cofactors[terms.blocks] * terms.values
        norms = np.sqrt(np.vecdot(columns, columns))
        columns /= norms[:, None]
        columns[~(np.isfinite(norms) & (norms > 0))] = 0.0
        if self.homogeneous_block >= 0:
            columns -= np.outer(columns @ self._target * (terms.blocks == self.homogeneous_block), self._target)
        return columns, norms

    def _compute_costs(self, dictionary: ProductDictionary, terms: Products) -> Floats:
        block_costs: Floats = np.take(self.block_costs, terms.blocks)
        return compute_product_costs(terms.exponents, dictionary.factor_costs) + block_costs

    def _fit_significant_terms(
        self, dictionary: ProductDictionary, selection: Selection, terms: Products
    ) -> tuple[ProductFit, float]:
        """Return the fit after backward elimination, and its penalized log RSS."""
        row_count, (columns, norms) = len(self._target), self._compute_columns(terms)
        columns, target = _project_out(columns, self._basis), _project_out(self._target, self._basis)
        columns[np.vecdot(columns, columns) < _MIN_RELATIVE_NORM**2] = 0.0
        penalties = (
            selection.term_penalty + selection.cost_penalty * self._compute_costs(dictionary, terms)
        ) / row_count
        max_count = min(selection.max_terms, (row_count - len(self._nuisance)) * 3 // 5)
        kept, coefficients, length = eliminate_backward(columns, target, penalties, max_count)
        total = SparseSum(terms.select(kept), coefficients * self._norm / norms[kept])
        summands = total.coefficients[:, None] * total.terms.values * self._cofactors[total.terms.blocks]
        shift = summands[total.terms.blocks == self.homogeneous_block].sum(axis=0) @ self._target
        residuals = (self._norm + shift) * self._target - summands.sum(axis=0)
        nuisance_coefficients = np.linalg.lstsq(self._nuisance.T, residuals)[0]
        relative_rss = np.square(target - coefficients @ columns[kept]).sum()
        return ProductFit(total, 1 + shift / self._norm, nuisance_coefficients, relative_rss), length

    def _select_additions(
        self, rng: np.random.Generator, dictionary: ProductDictionary, count: int, terms: Products
    ) -> Products:
        """Return up to `count` new terms, by forward selection among the pairs with the largest estimated gains.

        The gain of a column is its squared inner product with the residuals over its squared norm outside the span of
        `terms`. That norm is proportional to the root mean square of its inner products with random vectors outside
        the span, so one matrix product scores all pairs without forming their columns.
        """
        row_count, multipliers, block_count = len(self._target), dictionary.products, len(self.cofactors)
        basis = np.linalg.qr(np.hstack((self._basis, self._compute_columns(terms)[0].T))).Q
        probes = np.vstack((self._target, rng.normal(size=(_SKETCH_SIZE, row_count))))
        probes = _project_out(_project_out(probes, basis), basis)
        probes[0] /= np.linalg.norm(probes[0])

        cheapest = multipliers.select(slice(_LOW_COST_PARENTS))
        cheapest = cheapest.concatenate(*map(cheapest.move_to_block, range(1, block_count)))
        drawn = multipliers.select(rng.integers(len(multipliers.blocks), size=_RANDOM_PARENTS))
        reduced = dictionary.remove_factors(terms.select(rng.permutation(len(terms.blocks))[:_REDUCED_PARENTS]))
        related_parents = terms.concatenate(reduced.select(rng.permutation(len(reduced.blocks))[:_REDUCED_PARENTS]))
        parents = related_parents.concatenate(
            cheapest, drawn._replace(blocks=rng.integers(block_count, size=_RANDOM_PARENTS))
        )
        parent_columns = self._cofactors[parents.blocks] * parents.values
        weighted = probes[:, None, :] * parent_columns
        if (is_homogeneous := parents.blocks == self.homogeneous_block).any():
            overlaps = parent_columns[is_homogeneous] * self._target
            weighted[:, is_homogeneous] -= (probes @ self._target)[:, None, None] * overlaps
        squares = (weighted.reshape(-1, row_count) @ multipliers.values.T).reshape(len(probes), len(parent_columns), -1)
        np.square(squares, out=squares)
        parent_costs = compute_product_costs(parents.exponents, dictionary.factor_costs)
        parent_costs[: len(related_parents.blocks)] = np.minimum(parent_costs[: len(related_parents.blocks)], 1.0)
        gains = squares[0] / squares[1:].sum(axis=0) * np.exp(-_LOG_GAIN_PER_COST * parent_costs)[:, None]
        gains *= np.exp(-_LOG_GAIN_PER_COST * dictionary.costs)
        shortlist = np.argpartition(-gains, min(_SHORTLIST_SIZE, gains.size - 1), axis=None)[:_SHORTLIST_SIZE]
        parent_indices, multiplier_indices = np.unravel_index(shortlist, gains.shape)
        candidates = cheapest.concatenate(
            parents.select(parent_indices).multiply(multipliers.select(multiplier_indices))
        )
        candidates = candidates.select(np.unique(candidates.compute_keys(), return_index=True)[1])

        columns = _project_out(_project_out(self._compute_columns(candidates)[0], basis), basis)
        norms = np.linalg.norm(columns, axis=1, keepdims=True)
        columns = columns / np.where(norms > _MIN_RELATIVE_NORM, norms, np.inf)
        penalties = _LOG_RSS_PER_COST * self._compute_costs(dictionary, candidates)
        selected = select_forward(columns, probes[:1], penalties, min(count, (row_count - basis.shape[1]) // 2))
        return candidates.select(np.array(selected, np.intp))


def _project_out(vectors: Floats, basis: Floats) -> Floats:
    return vectors - vectors @ basis @ basis.T
