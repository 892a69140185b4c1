"""Compute final losses on all rows in float64. On the host, the values are those of `Expression.__call__`."""

from time import thread_time

from vgp.arrays import Array, Floats
from vgp.evaluation.backends import build_evaluator, select_gpu
from vgp.evaluation.context import ExecutionContext
from vgp.evaluation.numpy_backend import NumpyBackend
from vgp.evaluation.objective import Objective
from vgp.expressions import Population

_TYPICAL_SECONDS_PER_VALUE = 1.5e-9  # for one node on one row
_MIN_ROWS_TO_MEASURE = 10 * NumpyBackend.tile_rows


def compute_final_losses(
    formulas: Population, X: Array, objective: Objective, context: ExecutionContext | None = None
) -> Floats:
    """Return the weighted mean losses, before `Loss.transform_mean`.

    They are computed on the GPU of `context` if that is faster despite the upload of `X`, or else with its threads.
    """
    # Uploading a cell takes about as long as NumPy takes for a node, so only the nodes beyond the columns count.
    value_count = (int(formulas.sizes.sum()) - X.shape[1]) * len(X)
    gpu, thread_count = (select_gpu(context.backend, value_count), context.thread_count) if context else (None, 1)
    execution = ExecutionContext(gpu or NumpyBackend(exact=True), "float64", thread_count)
    evaluator = build_evaluator(execution, X, reused=False)
    return evaluator.compute_mean_losses(formulas.store, formulas.roots, objective.loss.function, objective)


def estimate_final_loss_seconds(formulas: Population, X: Array, objective: Objective) -> float:
    """Estimate the duration of `compute_final_losses` on NumPy.

    Operators differ 30-fold, so a long table is timed on a tile.
    """
    if len(X) < _MIN_ROWS_TO_MEASURE:
        return _TYPICAL_SECONDS_PER_VALUE * len(X) * int(formulas.sizes.sum())
    tile, start = slice(NumpyBackend.tile_rows), thread_time()  # wall time would vary with the machine's load
    compute_final_losses(formulas, X[tile], Objective(objective.loss, objective.target[tile], objective.weights[tile]))
    return (thread_time() - start) * len(X) / tile.stop
