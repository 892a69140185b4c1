"""The registry of algorithms by name."""

from typing import Any

from vgp.errors import require
from vgp.search.algorithm import Algorithm
from vgp.search.gp import GP
from vgp.search.gpa_es import GPAES
from vgp.search.terms import Terms

ALGORITHMS: dict[str, type[Algorithm[Any]]] = {algorithm.name: algorithm for algorithm in (Terms, GP, GPAES)}
"""The class of each algorithm, by its name."""


def get_algorithm(name: str | Algorithm[Any]) -> Algorithm[Any]:
    """Resolve an algorithm's name.

    Parameters
    ----------
    name : str or Algorithm
        A key of `ALGORITHMS`, or an instance, which is returned unchanged.

    Returns
    -------
    Algorithm
        For a name, a new instance with default options.

    Raises
    ------
    InputError
        If `name` is not registered.
    """
    if isinstance(name, Algorithm):
        return name
    require(name in ALGORITHMS, f"Unknown algorithm {name!r}. Choose from: {', '.join(ALGORITHMS)}")
    return ALGORITHMS[name]()
