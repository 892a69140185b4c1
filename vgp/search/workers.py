"""Worker processes from joblib's active back end: local ones by default, or those of a Dask or Ray cluster."""

import logging
import math
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from threading import Event, Thread
from time import perf_counter, sleep
from typing import Any, Self
from weakref import WeakSet

# Workers start once a search has run this long and is expected to run that much longer, which repays their imports.
# The expectation is low, because later generations take longer than the first ones.
_START_DELAY_SECONDS, _MIN_REMAINING_SECONDS = 0.2, 1.0
_POLL_SECONDS, _WATCHDOG_SECONDS = 0.02, 1.0
_TASK_TIMEOUT_SECONDS = 30.0  # some back ends never report a task whose worker has died
_MAX_START_COUNT = 3


class WorkerPool:
    """Runs calls in other processes while it is entered as a context manager.

    The pool is only an accelerator. A caller computes for itself whatever the pool cannot accept or fails to return.
    `joblib.Parallel` blocks until a whole batch is complete, so this uses the back end's `submit` directly.

    Parameters
    ----------
    n_jobs : int or None, default=1
        The number of workers, with joblib's meaning of a negative number. With 1 or None, the pool is disabled.

    Attributes
    ----------
    remaining_generations, remaining_seconds : float
        The generations left in the budget, and their expected duration. `run_search` keeps them up to date.
    """

    def __init__(self, n_jobs: int | None = 1) -> None:
        self.n_jobs = 1 if n_jobs is None else int(n_jobs)
        self.remaining_generations = self.remaining_seconds = math.inf
        self._remaining_start_count, self._start_time = 0, 0.0
        self._backend: Any = None
        self._worker_count, self._stack, self._completion = 0, ExitStack(), Event()
        self._probe: Future[Any] = Future()  # complete when a worker has imported the package
        self._futures = WeakSet[Future[Any]]()  # of the current workers

    def __enter__(self) -> Self:
        self._remaining_start_count = _MAX_START_COUNT * (self.n_jobs != 1)
        self._start_time = perf_counter() + _START_DELAY_SECONDS
        return self

    def __exit__(self, *_: object) -> None:
        self._remaining_start_count = 0
        self._stop_workers()

    def start_if_due(self) -> None:
        """Start the workers, unless they are running or the search is too short to amortize their imports."""
        is_due = perf_counter() >= self._start_time and self.remaining_seconds >= _MIN_REMAINING_SECONDS
        if self._backend is None and self._remaining_start_count and is_due:
            self._start_workers()

    def has_capacity(self) -> bool:
        """Return whether a call that is submitted now would start soon."""
        if self._backend is None or not self._probe.done():
            return False
        return sum(not future.done() for future in self._futures) <= self._worker_count  # one more waits in a queue

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Start ``function(*arguments)`` in a worker."""
        from joblib.parallel import BatchedCalls

        backend, future = self._backend, Future[Any]()
        self._futures.add(future)
        try:
            calls = BatchedCalls([(function, arguments, {})], backend.get_nested_backend())
            backend.submit(calls, callback=partial(self._complete_future, backend, future))
        except Exception as error:  # an idle worker has died
            future.set_exception(error)
        return future

    def wait_for_result(self, future: Future[Any], poll: Callable[[], object]) -> Any:
        """Return the result of `future`, or None if it fails, which restarts the workers.

        `poll` is called whenever another call completes, and at short intervals. It may raise to cancel the wait.
        """
        if future not in self._futures:  # one failure has already stopped its workers
            return future.result() if future.done() and not future.exception() else None
        timeout = perf_counter() + _TASK_TIMEOUT_SECONDS
        with self._backend.retrieval_context():  # inside a Dask task, this frees its thread for the units
            while not future.done() and perf_counter() < timeout and future in self._futures:
                self._completion.wait(_POLL_SECONDS)
                self._completion.clear()
                poll()
        error = future.exception() if future.done() else TimeoutError(f"No result in {_TASK_TIMEOUT_SECONDS:g} s.")
        if error and future in self._futures:
            self.report_failure(error)
        return None if error else future.result()

    def report_failure(self, error: BaseException, can_restart: bool = True) -> None:
        """Log `error` and stop the workers. They start again on demand, a limited number of times."""
        self._remaining_start_count *= can_restart
        outcome = "restarts its workers" if self._remaining_start_count else "continues in one process"
        logging.getLogger(__name__).warning("The search %s after %s: %s", outcome, type(error).__name__, error)
        self._stop_workers()

    def _start_workers(self) -> None:
        # joblib is slow to import, and __lazy_modules__ would not defer it on Python 3.14.
        from joblib.parallel import LokyBackend, Parallel, get_active_backend

        backend = get_active_backend()[0]
        # Threads would contend for the GIL. They are also joblib's back end inside another parallel loop.
        if getattr(backend, "uses_threads", False) or backend.effective_n_jobs(self.n_jobs) == 1:
            self._remaining_start_count = 0
            return
        self._remaining_start_count -= 1
        is_local = isinstance(backend, LokyBackend)  # the workers of a cluster are not children of this process
        options = {"initializer": _start_parent_watchdog, "initargs": (os.getpid(),)} if is_local else {}
        with _block_interrupts():
            self._stack.enter_context(Parallel(self.n_jobs, backend=backend, **options))
            backend.start_call()
            self._stack.callback(backend.stop_call)
            self._backend, self._worker_count = backend, backend.effective_n_jobs(self.n_jobs)
            self._probe, *_ = [self.submit(_probe_worker) for _ in range(self._worker_count)]

    def _stop_workers(self) -> None:
        """Release the back end. Its local workers stay idle for later searches, as they do for scikit-learn."""
        self._backend = None
        self._stack.close()
        self._futures.clear()

    def _complete_future(self, backend: Any, future: Future[Any], output: Any) -> None:
        try:
            (result,) = backend.retrieve_result_callback(output)
        except BaseException as error:  # a worker's KeyboardInterrupt must not end the back end's thread
            future.set_exception(error)
        else:
            future.set_result(result)
        self._completion.set()


def enable_nested_workers() -> AbstractContextManager[Any]:
    """Let searches start workers inside a joblib loop that has reserved cores for them, as a sweep does."""
    from joblib import parallel_config

    return parallel_config("loky")  # type: ignore[no-any-return]


def _start_parent_watchdog(parent_pid: int) -> None:
    """Make this worker exit once its parent is dead. It would otherwise wait minutes for its idle timeout."""

    def exit_after_parent() -> None:
        while os.getppid() == parent_pid:
            sleep(_WATCHDOG_SECONDS)
        os._exit(1)

    Thread(target=exit_after_parent, daemon=True).start()


def _probe_worker() -> None:
    """Do nothing. To unpickle this function, a worker imports `vgp.search`."""


@contextmanager
def _block_interrupts() -> Iterator[None]:
    """Defer SIGINT. New processes inherit the mask, so a terminal's Ctrl-C reaches only the search's own process."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
