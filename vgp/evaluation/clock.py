"""The clock of every time limit. It stands still while any thread compiles a kernel or loads a back end."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from time import perf_counter


class PausableClock:
    """A monotonic clock in seconds. Pauses may nest and may overlap between threads."""

    def __init__(self) -> None:
        self._lock, self._pause_count = Lock(), 0
        self._offset, self._paused_time = 0.0, 0.0

    def get_time(self) -> float:
        with self._lock:
            return self._paused_time if self._pause_count else perf_counter() - self._offset

    @contextmanager
    def pause(self) -> Iterator[None]:
        with self._lock:
            if not self._pause_count:
                self._paused_time = perf_counter() - self._offset
            self._pause_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._pause_count -= 1
                self._offset = perf_counter() - self._paused_time


SEARCH_CLOCK = PausableClock()
