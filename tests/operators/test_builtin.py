"""Values and partial derivatives of the built-in operators."""

import numpy as np
import pytest
from random_trees import BUILTIN_OPERATORS

from vgp.operators import builtin

STEP = 1e-6


@pytest.mark.parametrize("operator", BUILTIN_OPERATORS, ids=str)
@np.errstate(all="ignore")
def test_partials_match_finite_differences_for_both_signs(operator):
    rng, function = np.random.default_rng(0), operator.function
    arguments = rng.uniform(0.1, 0.9, (operator.arity, 200)) * rng.choice([-1, 1], (operator.arity, 200))
    partials = operator.partials(np, *arguments, function(np, *arguments))
    for partial, step in zip(partials, STEP * np.eye(operator.arity)[..., None], strict=True):
        expected = (function(np, *arguments + step) - function(np, *arguments - step)) / (2 * STEP)
        is_finite = np.isfinite(expected)
        assert is_finite.sum() > 50
        np.testing.assert_allclose(np.broadcast_to(partial, 200)[is_finite], expected[is_finite], rtol=1e-5, atol=1e-8)


@np.errstate(all="ignore")
def test_only_protected_operators_are_finite_outside_the_domain():
    zero, minus_eight = np.float64(0), np.float64(-8)
    assert builtin.pdiv.function(np, minus_eight, zero) == 1
    assert builtin.plog.function(np, zero) == 0
    assert builtin.plog.function(np, minus_eight) == np.log(8)
    assert builtin.cbrt.function(np, minus_eight) == pytest.approx(-2)
    assert builtin.div.function(np, minus_eight, zero) == -np.inf
    assert np.isnan([builtin.log.function(np, minus_eight), builtin.sqrt.function(np, minus_eight)]).all()
