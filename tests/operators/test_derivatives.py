"""Automatic differentiation. test_custom.py checks every primitive against finite differences."""

import numpy as np

from vgp.operators.derivatives import build_derivatives


@np.errstate(all="ignore")
def test_nan_in_unselected_branch_does_not_propagate():
    partials = build_derivatives(lambda xp, a: xp.where(a > 0, xp.sqrt(a), -a), 1)
    assert partials(np, np.array([-4.0, 4.0]))[0].tolist() == [-1, 0.25]


def test_tangents_of_a_repeated_input_accumulate():
    a, b = np.array([[0.5, -2.0], [3.0, 1.5]])
    partials = build_derivatives(lambda xp, a, b: a * xp.sin(a * b) + a, 2)
    expected = np.sin(a * b) + a * b * np.cos(a * b) + 1, a * a * np.cos(a * b)
    np.testing.assert_allclose(partials(np, a, b), expected)
