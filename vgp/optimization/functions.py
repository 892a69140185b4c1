"""`vgp.Scorer` and `vgp.fit_constants`."""

from numbers import Integral
from typing import Any

import numpy as np

from vgp.arrays import Floats
from vgp.errors import require
from vgp.evaluation import Backend, Evaluator, Objective
from vgp.evaluation.context import limit_blas_threads
from vgp.evaluation.functions import prepare_scoring
from vgp.expressions import Population
from vgp.operators import Loss
from vgp.optimization.levenberg_marquardt import LevenbergMarquardt
from vgp.optimization.tuner import tune_in_batches


class Scorer:
    """A table and a loss on which many related populations are scored.

    Unlike `score`, it validates and uploads the data once, and reuses the values of the subtrees of earlier calls. The
    arrays must not be modified while it is in use.

    Parameters
    ----------
    X : array or data frame of shape (rows, variables)
        The inputs. A data frame is matched by column name.
    y : array of shape (rows,)
        The target.
    loss : str, default="mae"
        The name of a built-in or registered loss.
    sample_weight : array of shape (rows,), optional
        Non-negative weights. Rows of weight 0 are ignored.
    backend : {"numpy", "numba", "cupy", "auto"}, default="numpy"
        Where to compute.
    dtype : {"float64", "float32"}, default="float64"
        The precision of the trees' values.
    n_jobs : int, default=1
        The number of threads.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        loss: str | Loss = "mae",
        *,
        sample_weight: Any = None,
        backend: str | Backend = "numpy",
        dtype: Any = "float64",
        n_jobs: int = 1,
    ) -> None:
        self._arguments = X, y, loss, sample_weight, backend, dtype, n_jobs
        self._prepared: dict[tuple[str, ...], tuple[Evaluator, Objective]] = {}

    def score(self, trees: Population) -> Floats:
        """Compute the loss of every tree.

        Parameters
        ----------
        trees : Population
            The trees.

        Returns
        -------
        ndarray of shape (trees,)
            The losses, with infinity for those that are not finite.
        """
        evaluator, objective = self._prepare_data(trees)
        return evaluator.compute_losses(trees.store, trees.roots, objective)

    def fit_constants(self, trees: Population, iterations: int = 10) -> tuple[Population, Floats]:
        """Fit the constants of every tree, as `vgp.fit_constants` does.

        Parameters
        ----------
        trees : Population
            The trees.
        iterations : int, default=10
            The maximum number of steps for each tree.

        Returns
        -------
        fitted : Population
            The trees in the same order, with fitted constants.
        losses : ndarray of shape (trees,)
            The loss of each fitted tree.
        """
        is_count = isinstance(iterations, Integral) and iterations >= 0
        require(is_count, f"iterations must be a non-negative integer, not {iterations!r}.")
        evaluator, objective = self._prepare_data(trees)
        require(evaluator.context.precision != "longdouble", "fit_constants needs dtype float64 or float32.")
        tune, rng = LevenbergMarquardt(iterations).tune, np.random.default_rng(0)
        with limit_blas_threads():
            roots, losses = tune_in_batches(tune, rng, evaluator, objective, trees.store, trees.roots)
        return trees.with_roots(roots), losses

    def _prepare_data(self, trees: Population) -> tuple[Evaluator, Objective]:
        """The columns of a frame depend on the trees' variables, so the data is prepared at the first call."""
        if not (isinstance(trees, Population) and trees.names in self._prepared):
            self._prepared[trees.names] = prepare_scoring(trees, *self._arguments, reused=True)
        return self._prepared[trees.names]


def fit_constants(
    trees: Population,
    X: Any,
    y: Any,
    loss: str | Loss = "mse",
    *,
    iterations: int = 10,
    sample_weight: Any = None,
    backend: str | Backend = "numpy",
    dtype: Any = "float64",
) -> tuple[Population, Floats]:
    """Fit the constants of every tree by Levenberg-Marquardt, starting from their present values.

    Parameters
    ----------
    trees : Population
        The trees. Each occurrence of a constant is a separate parameter.
    X : array or data frame of shape (rows, variables)
        The inputs. A data frame is matched by column name.
    y : array of shape (rows,)
        The target.
    loss : str, default="mse"
        The name of a built-in or registered loss.
    iterations : int, default=10
        The maximum number of steps for each tree.
    sample_weight : array of shape (rows,), optional
        Non-negative weights. Rows of weight 0 are ignored.
    backend : {"numpy", "numba", "cupy", "auto"}, default="numpy"
        Where to compute. With "cupy", all steps run in one kernel.
    dtype : {"float64", "float32"}, default="float64"
        The precision of the trees' values. The normal equations are solved in float64.

    Returns
    -------
    fitted : Population
        The trees in the same order, with fitted constants.
    losses : ndarray of shape (trees,)
        The loss of each fitted tree, or infinity where it is not finite.
    """
    return Scorer(X, y, loss, sample_weight=sample_weight, backend=backend, dtype=dtype).fit_constants(
        trees, iterations
    )
