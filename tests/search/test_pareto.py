import numpy as np
import pytest

from vgp import Constraints, Population
from vgp.search.pareto import ParetoFront, find_nondominated
from vgp.search.prior.constraints import ConstraintChecker


def find_nondominated_by_brute_force(sizes, losses):
    points = [
        (size, loss, index) for index, (size, loss) in enumerate(zip(sizes, losses, strict=True)) if loss < np.inf
    ]
    return [point[2] for point in sorted(points) if not any(other < point and other[1] <= point[1] for other in points)]


@pytest.mark.parametrize("seed", range(20))
def test_find_nondominated_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    sizes, losses = rng.integers(1, 12, 25), rng.choice([np.nan, np.inf, *range(-3, 12)], 25)
    assert find_nondominated(sizes, losses).tolist() == find_nondominated_by_brute_force(sizes, losses)


@pytest.mark.parametrize(
    ("constraints", "expected"),
    [
        (None, ["a", "sin(a)", "sin(sin(a))"]),
        (Constraints(forbid_inside={"sin": ["sin"]}), ["a", "sin(a)", "a + b"]),
        (Constraints(costs={"sin": 4}), ["a", "a + b", "sin(sin(a))"]),
    ],
)
def test_merge_applies_costs_and_constraints(constraints, expected):
    checker = constraints and ConstraintChecker(constraints, max_size=20)
    old, new = (Population.parse(texts, ["a", "b"]) for texts in (["a", "sin(a)"], ["b", "a + b", "sin(sin(a))"]))
    front = ParetoFront.from_candidates(old, np.array([4.0, 3.0]), checker).merge(new, np.array([4.0, 2, 1]), checker)
    assert [str(formula) for formula in front.formulas] == expected
    assert front.formulas.store is new.store
