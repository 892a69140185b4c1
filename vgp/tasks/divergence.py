"""The exception raised by a simulation or a forecast that diverges."""

from vgp.arrays import Floats
from vgp.errors import InputError


class Diverged(InputError):
    """A simulation or a forecast became undefined, overflowed or stalled.

    `time`, `t` and `X` are also attributes.

    Parameters
    ----------
    message : str
        The cause and the time of the divergence.
    time : float
        The time of the divergence. For a forecast, the step number, starting at 1.
    t : ndarray
        The requested times before the divergence.
    X : ndarray
        The values at the times `t`.
    """

    def __init__(self, message: str, time: float, t: Floats, X: Floats) -> None:
        super().__init__(message, time, t, X)  # pickling reconstructs the exception from `args`
        self.time, self.t, self.X = time, t, X

    def __str__(self) -> str:
        return str(self.args[0])
