"""Cooperative cancellation of a search, by a time limit or by a signal."""

import math
import signal
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from time import perf_counter

from vgp.evaluation.clock import SEARCH_CLOCK

_SIGNAL_DEBOUNCE_SECONDS = 0.5
# The time at which each signal was first received. Signals are process-wide, so all deadlines share this.
_signal_times: dict[int, float] = {}


class SearchCancelled(Exception):
    """Raised by `Deadline.raise_if_expired` to cancel the current step."""


class Deadline:
    """A timer that starts on construction, and expires at its limit or on an interrupt.

    Parameters
    ----------
    limit : float or None
        The time limit in seconds, or None for no limit.

    Attributes
    ----------
    reserved_seconds : float
        The deadline expires this long before `limit`, to leave time for the work that follows.
    """

    def __init__(self, limit: float | None) -> None:
        self.limit = math.inf if limit is None else limit
        self.reserved_seconds = 0.0
        self._interrupted = False
        self._start_time = SEARCH_CLOCK.get_time()

    @property
    def elapsed(self) -> float:
        """Seconds since construction, without the time spent compiling."""
        return SEARCH_CLOCK.get_time() - self._start_time

    @property
    def interrupted(self) -> bool:
        """Whether `interrupt` was called, or `handle_stop_signals` has received a signal."""
        return self._interrupted or bool(_signal_times)

    @property
    def expired(self) -> bool:
        """Whether the deadline is interrupted, or no more than `reserved_seconds` remain."""
        return self.interrupted or self.elapsed + self.reserved_seconds >= self.limit

    def interrupt(self) -> None:
        """Expire the deadline now."""
        self._interrupted = True

    def raise_if_expired(self) -> None:
        """Raise `SearchCancelled` if the deadline has expired."""
        if self.expired:
            raise SearchCancelled


@contextmanager
def handle_stop_signals(*signals: signal.Signals) -> Iterator[Collection[int]]:
    """Make `signals` interrupt every `Deadline`, in place of their default action.

    A second SIGINT raises `KeyboardInterrupt`. Outside the main thread, and for a signal that the application handles
    or ignores, no handler is installed.

    Parameters
    ----------
    *signals : signal.Signals
        The signals to handle.

    Yields
    ------
    Collection of int
        A live view of the signal numbers received so far.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    replaced_handlers = {
        number: handler
        for number in signals
        if is_main_thread and (handler := signal.getsignal(number)) in (signal.SIG_DFL, signal.default_int_handler)
    }
    try:
        for number in replaced_handlers:
            signal.signal(number, _record_signal)
        yield _signal_times
    finally:
        for number, handler in replaced_handlers.items():
            signal.signal(number, handler)
        if replaced_handlers:
            _signal_times.clear()


def _record_signal(number: int, _frame: object) -> None:
    # A wrapper process may forward a SIGINT that the terminal has already delivered. Debouncing ignores the duplicate.
    now = perf_counter()
    if now - _signal_times.setdefault(number, now) > _SIGNAL_DEBOUNCE_SECONDS and number == signal.SIGINT:
        raise KeyboardInterrupt
