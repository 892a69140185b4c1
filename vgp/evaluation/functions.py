"""`vgp.evaluate` and `vgp.score`."""

from typing import Any

import numpy as np

from vgp.arrays import Array, Floats
from vgp.errors import InputError
from vgp.evaluation.backend import Backend, to_host
from vgp.evaluation.backends import build_evaluator, get_backend
from vgp.evaluation.context import ExecutionContext
from vgp.evaluation.cuda.backend import CudaBackend
from vgp.evaluation.evaluator import Evaluator
from vgp.evaluation.objective import Objective
from vgp.expressions import Population
from vgp.expressions.validation import to_feature_matrix
from vgp.operators import Loss


def evaluate(
    trees: Population, X: Any, *, backend: str | Backend = "numpy", dtype: Any = "float64", n_jobs: int = 1
) -> Array:
    """Compute the value of every tree on every row.

    Parameters
    ----------
    trees : Population
        The trees to evaluate.
    X : array or data frame of shape (rows, variables)
        The inputs. A data frame is matched by column name.
    backend : {"numpy", "numba", "cupy", "auto"}, default="numpy"
        Where to compute. "cupy" reads a CuPy array in place.
    dtype : {"float64", "float32", "longdouble"}, default="float64"
        The precision. Only "numpy" has "longdouble".
    n_jobs : int, default=1
        The number of threads; -1 is one per core. It does not change the result.

    Returns
    -------
    array of shape (trees, rows)
        A CuPy array with `backend="cupy"`, and a NumPy array otherwise.
    """
    table, context = _validate_inputs(trees, X, backend, dtype, n_jobs)
    return build_evaluator(context, table, reused=False).compute_values(trees.store, trees.roots)


def score(
    trees: Population,
    X: Any,
    y: Any,
    loss: str | Loss = "mae",
    *,
    sample_weight: Any = None,
    backend: str | Backend = "numpy",
    dtype: Any = "float64",
    n_jobs: int = 1,
) -> Floats:
    """Compute the loss of every tree, without holding an array of trees x rows.

    Parameters
    ----------
    trees : Population
        The trees to score.
    X : array or data frame of shape (rows, variables)
        The inputs. A data frame is matched by column name.
    y : array of shape (rows,)
        The target.
    loss : str, default="mae"
        The name of a built-in or registered loss.
    sample_weight : array of shape (rows,), optional
        Non-negative weights. Rows of weight 0 are ignored.
    backend : {"numpy", "numba", "cupy", "auto"}, default="numpy"
        Where to compute. "cupy" reads CuPy arrays in place.
    dtype : {"float64", "float32", "longdouble"}, default="float64"
        The precision of the trees' values. Only "numpy" has "longdouble".
    n_jobs : int, default=1
        The number of threads; -1 is one per core. It does not change the result.

    Returns
    -------
    ndarray of shape (trees,)
        The losses; infinity for a tree whose loss is not finite on some row.
    """
    evaluator, objective = prepare_scoring(trees, X, y, loss, sample_weight, backend, dtype, n_jobs)
    return evaluator.compute_losses(trees.store, trees.roots, objective)


def prepare_scoring(
    trees: Population,
    X: Any,
    y: Any,
    loss: str | Loss,
    sample_weight: Any,
    backend: str | Backend,
    dtype: Any,
    n_jobs: int,
    reused: bool = False,
) -> tuple[Evaluator, Objective]:
    """Validate the arguments of `score`, and return an evaluator and an objective that ignore rows of weight 0."""
    table, context = _validate_inputs(trees, X, backend, dtype, n_jobs)
    # The CUDA kernels read the target and the weights where they are on the device, and skip rows of weight 0.
    convert = context.backend.as_float_array if isinstance(context.backend, CudaBackend) else None
    objective = Objective.from_arrays(loss, y, sample_weight, table.shape[0], context.host_dtype, convert)
    if not convert and sample_weight is not None and not objective.weights.all():
        rows = np.flatnonzero(objective.weights)
        table, objective = to_host(table)[rows], objective.select_rows(rows)
    return build_evaluator(context, table, reused), objective


def _validate_inputs(
    trees: Population, X: Any, backend: str | Backend, dtype: Any, n_jobs: int
) -> tuple[Array, ExecutionContext]:
    if not isinstance(trees, Population):
        raise InputError(f"trees must be a vgp.Population, not a {type(trees).__name__}.")
    table = to_feature_matrix(X, trees.names)
    return table, ExecutionContext(get_backend(backend, table.shape[0], len(trees) * table.shape[0]), dtype, n_jobs)
