"""Interval bounds of the built-in operators."""

import numpy as np
import pytest
from random_trees import BUILTIN_OPERATORS

from vgp.operators import builtin
from vgp.operators.intervals import UNBOUNDED, compute_bounds


@pytest.mark.parametrize("operator", BUILTIN_OPERATORS, ids=str)
def test_finite_bounds_contain_every_value(operator):
    rng, bounded_count = np.random.default_rng(operator.code), 0
    for _ in range(200):
        intervals = np.sort(rng.normal(size=(operator.arity, 2)) * rng.choice([0.3, 5]), axis=1)
        low, high = compute_bounds(operator, *map(tuple, intervals.tolist()))
        if (low, high) != UNBOUNDED:
            values = operator.function(np, *(rng.permutation(np.linspace(*interval, 101)) for interval in intervals))
            assert low - 1e-9 * abs(low) <= values.min() <= values.max() <= high + 1e-9 * abs(high)
            bounded_count += 1
    assert bounded_count > 20


def test_pole_domain_error_and_overflow_are_unbounded():
    assert compute_bounds(builtin.div, (1.0, 2.0), (-1.0, 1.0)) == UNBOUNDED
    assert compute_bounds(builtin.tan, (1.0, 2.0)) == UNBOUNDED
    assert compute_bounds(builtin.log, (-1.0, 2.0)) == UNBOUNDED
    assert compute_bounds(builtin.exp, (0.0, 1000.0)) == UNBOUNDED
