"""Select a back end by name, and the evaluator for a back end."""

import logging
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec

import numpy as np

from vgp.arrays import Array, Floats
from vgp.errors import InputError, require
from vgp.evaluation.array_api.evaluator import ArrayEvaluator
from vgp.evaluation.backend import Backend
from vgp.evaluation.clock import SEARCH_CLOCK
from vgp.evaluation.context import ExecutionContext
from vgp.evaluation.cuda.backend import CudaBackend
from vgp.evaluation.cuda.evaluator import CudaEvaluator
from vgp.evaluation.evaluator import Evaluator
from vgp.evaluation.numpy_backend import NumpyBackend

# Below these, starting a back end takes more time than it saves.
_MIN_NUMBA_ROWS = 300
_MIN_CUPY_TREE_EVALUATIONS = 2 * 10**9  # trees x rows

_TYPICAL_BATCH_TREES = 400  # that a search passes to one array call


def _create_numba_backend() -> Backend:
    advice = "run pip install '.[numba]' in vgp's source directory"
    require(find_spec("numba"), f"backend=numba needs Numba: {advice}.")
    try:
        from vgp.evaluation.llvm.backend import NumbaBackend

        return NumbaBackend()
    except Exception as error:  # a binary extension that does not match its dependencies can raise any type
        raise InputError(f"backend=numba cannot load Numba ({type(error).__name__}: {error}): {advice}.") from error


BACKENDS: dict[str, Callable[[], Backend]] = {
    "numpy": NumpyBackend,
    "numba": _create_numba_backend,
    "cupy": CudaBackend,
}


@SEARCH_CLOCK.pause()  # importing a compiler or initializing a GPU can take seconds
def get_backend(name: str | Backend, row_count: int = 0, tree_evaluation_count: int = 0) -> Backend:
    """Return the back end `name`.

    "auto" is the fastest installed one for a table of `row_count` rows and `tree_evaluation_count` trees x rows in all.
    """
    if isinstance(name, Backend):
        return name
    if name == "auto":
        backend = _select_fastest_backend(row_count, tree_evaluation_count)
        logging.getLogger(__name__).info("backend=auto chose %s for %s rows.", backend, f"{row_count:,}")
        return backend
    if name not in list(BACKENDS):
        raise InputError(f"Unknown backend {name!r}. Choose from: {', '.join(BACKENDS)}, auto")
    return BACKENDS[name]()


def build_evaluator(context: ExecutionContext, X: Array, reused: bool = True) -> Evaluator:
    """Return the back end's evaluator for `X`. Pass `reused=False` if no related population follows the first."""
    if isinstance(context.backend, CudaBackend):
        return CudaEvaluator(context, context.backend, X)
    if context.backend.name == "numba":
        from vgp.evaluation.llvm.evaluator import LlvmEvaluator

        return LlvmEvaluator(context, X, reused)
    return ArrayEvaluator(context, X, reused)


def build_sample_evaluator(
    backend: Backend, X: Floats, poll: Callable[[], None] | None, tree_count: int = _TYPICAL_BATCH_TREES
) -> Evaluator:
    """Return a float64 evaluator for a row sample on which the caller makes array calls for `tree_count` trees."""
    context = ExecutionContext(backend.select_for_work(tree_count * len(X)), poll=poll)
    return build_evaluator(context, np.asarray(X, np.float64))


def select_gpu(backend: Backend, value_count: int) -> CudaBackend | None:
    """Return `backend` if it is a GPU that is faster than NumPy on `value_count` values, and otherwise None."""
    selected = backend.select_for_work(value_count)
    return selected if isinstance(selected, CudaBackend) else None


def _select_fastest_backend(row_count: int, tree_evaluation_count: int) -> Backend:
    meets_threshold = {
        "cupy": tree_evaluation_count >= _MIN_CUPY_TREE_EVALUATIONS,
        "numba": row_count >= _MIN_NUMBA_ROWS,
    }
    for name in filter(meets_threshold.get, meets_threshold):
        with suppress(InputError):
            return BACKENDS[name]()
    return NumpyBackend()
