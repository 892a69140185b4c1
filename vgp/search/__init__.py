"""Search algorithms with an `init`/`step` interface, and the driver that runs them."""

from vgp.search.algorithm import Algorithm, Problem
from vgp.search.algorithms import ALGORITHMS, get_algorithm
from vgp.search.driver import Observer, SearchRun, run_search
from vgp.search.gp import GP
from vgp.search.gpa_es import GPAES
from vgp.search.pareto import ParetoFront
from vgp.search.population_variation import Variation
from vgp.search.prior.constraints import Constraints
from vgp.search.prior.units import Units
from vgp.search.terms import Terms

__all__ = [
    "ALGORITHMS",
    "GP",
    "GPAES",
    "Algorithm",
    "Constraints",
    "Observer",
    "ParetoFront",
    "Problem",
    "SearchRun",
    "Terms",
    "Units",
    "Variation",
    "get_algorithm",
    "run_search",
]
