"""A formula must not win by passing through an outlier with a pole or a narrow peak."""

import numpy as np
import pytest

from vgp import Expression
from vgp.search.row_weighting import assess_formulas
from vgp.tasks.settings import Settings


@pytest.mark.parametrize(("width", "is_explained"), [(1e-3, False), (0.25, True)])
def test_extreme_row_is_explained_only_by_a_peak_as_wide_as_the_row_spacing(width, is_explained):
    x = np.arange(60.0)[:, None]
    line, peak = (Expression.parse(text, ["x"]) for text in ("0.1*x", f"0.1*x + 999/(1 + ((x - 17)/{width})**2)"))
    y = peak(x) + np.random.default_rng(0).normal(0, 0.1, 60)
    without_peak, with_peak = assess_formulas(Settings().problem(x, y, names=["x"]), [line, peak], True)
    assert without_peak.fit.is_outlier[17]
    assert (with_peak.nats < without_peak.nats) == is_explained


def test_pole_next_to_an_outlier_does_not_hide_it():
    x = np.linspace(0, 20, 60)[:, None]
    formula = Expression.parse("5*cos(1.3*x)*exp(-0.15*x)", ["x"])
    pole = Expression.parse(f"5*cos(1.3*x)*exp(-0.15*x) + 1e-6/(x - {x[17, 0] + 1e-9})", ["x"])
    y = pole(x) + np.random.default_rng(0).normal(0, 0.15, 60)
    robust, spiked = assess_formulas(Settings().problem(x, y, names=["x"]), [formula, pole], True)
    assert robust.nats < spiked.nats - 5
