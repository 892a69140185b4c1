"""The influence of each row on the constants of a formula, to first order."""

import numpy as np

from vgp.arrays import Floats
from vgp.expressions import Expression
from vgp.expressions.parametric import compute_jacobian, extract_parameters


def compute_tangent_columns(formula: Expression, X: Floats) -> Floats:
    """Return the derivatives of `formula` by its constants and by an overall factor, as columns."""
    tree, constants = extract_parameters(formula.nodes, X.shape[1], np.isfinite)
    return compute_jacobian(tree, [*X.T, *constants], X.shape[1], (len(X),)).T


def compute_leverages(formula: Expression, X: Floats, precisions: Floats) -> Floats:
    """Return the derivative of each row's fitted value by its target. At 1, the fit interpolates the row."""
    basis = compute_orthonormal_basis(compute_tangent_columns(formula, X) * np.sqrt(precisions[:, None]))
    leverages: Floats = np.square(basis).sum(axis=1)
    return leverages


def compute_orthonormal_basis(columns: Floats) -> Floats:
    """Return a basis of `columns`, whose scales may differ widely. The squared norm of each row is its leverage."""
    vectors, values, _ = np.linalg.svd(np.nan_to_num(columns / np.abs(columns).max(axis=0)), full_matrices=False)
    basis: Floats = vectors[:, values > 1e-10 * values.max(initial=0)]
    return basis
