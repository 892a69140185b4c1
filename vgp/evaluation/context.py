"""A back end bound to a precision, a thread count and a cancellation callback."""

__lazy_modules__ = ["concurrent.futures", "threadpoolctl"]

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from threadpoolctl import ThreadpoolController

from vgp.arrays import Array, Floats, Ints
from vgp.errors import InputError
from vgp.evaluation.backend import Backend, Kernel
from vgp.evaluation.objective import Objective
from vgp.operators import OPERATORS


class ExecutionContext:
    """`poll` is called between units of work, and may raise to cancel them."""

    def __init__(
        self, backend: Backend, dtype: Any = "float64", n_jobs: int | None = 1, poll: Callable[[], None] | None = None
    ) -> None:
        self.precision: str = getattr(dtype.type if isinstance(dtype, np.dtype) else dtype, "__name__", str(dtype))
        if self.precision not in backend.precisions:
            raise InputError(f"dtype on {backend} must be one of {', '.join(backend.precisions)}, not {dtype!r}.")
        n_jobs = 1 if n_jobs is None else n_jobs
        if not isinstance(n_jobs, int | np.integer) or not n_jobs:
            raise InputError(f"n_jobs must be a nonzero integer, not {n_jobs!r}.")
        self.backend, self.xp, self._poll = backend, backend.xp, poll
        self.interruptible = True
        self.dtype = backend.get_dtype(self.precision)
        self.itemsize = np.dtype(self.precision).itemsize
        self.host_dtype = np.promote_types(self.precision, np.float64)  # of losses
        thread_count = n_jobs if n_jobs > 0 else max(1, (os.cpu_count() or 1) + 1 + n_jobs)
        self.thread_count = thread_count if backend.is_host else 1
        self._kernels: dict[int, Kernel] = {}
        self._targets: WeakKeyDictionary[Objective, tuple[Array, Array]] = WeakKeyDictionary()

    def poll(self) -> None:
        if self._poll and self.interruptible:
            self._poll()

    def to_host(self, array: Array) -> Floats:
        return self.backend.to_host(array).astype(self.host_dtype, copy=False)

    def to_device(self, values: Any) -> Array:
        return self.backend.asarray(values, self.dtype)

    def empty(self, *shape: int) -> Array:
        return self.backend.empty(shape, self.dtype)

    def take_rows(self, matrix: Array, indices: Ints) -> Array:
        """Return `matrix[indices]` for a matrix on the device and `indices` of any shape on the host."""
        rows = self.backend.take(matrix, self.backend.asarray(indices.ravel()))
        return rows if indices.ndim == 1 else self.xp.reshape(rows, (*indices.shape, matrix.shape[1]))

    def get_kernel(self, code: int) -> Kernel:
        """Return the kernel of the operator with this `code`."""
        if code not in self._kernels:
            self._kernels[code] = self.backend.build_kernel(OPERATORS[code].function, OPERATORS[code].arity, self.dtype)
        return self._kernels[code]

    def get_targets(self, objective: Objective, rows: slice = slice(None)) -> tuple[Array, Array]:
        """Return the target and the weights of `rows`. They are converted once, unless that duplicates a long array."""
        if self.backend.is_host and len(objective.target) > self.backend.tile_rows:
            return self.to_device(objective.target[rows]), self.to_device(objective.weights[rows].copy())
        if objective not in self._targets:
            self._targets[objective] = self.to_device(objective.target), self.to_device(objective.weights.copy())
        target, weights = self._targets[objective]
        return target[rows], weights[rows]

    def map[T](self, function: Callable[[int], T], items: range) -> Iterator[T]:
        """Call `function` in threads. Results keep the order of `items`, so their sum is independent of `n_jobs`."""
        if self.thread_count == 1 or len(items) == 1:
            yield from map(function, items)
        else:
            with ThreadPoolExecutor(self.thread_count) as pool:
                yield from pool.map(function, items)


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Limit BLAS to one thread, since its threads ignore `n_jobs` and make sums depend on the machine."""
    return _get_threadpool_controller().limit(limits=1, user_api="blas")  # type: ignore[no-any-return]


@cache
def _get_threadpool_controller() -> Any:
    return ThreadpoolController()
