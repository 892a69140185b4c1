import pytest

import vgp
from vgp.search.prior.dimensional_analysis import infer_constant_units, make_consistent
from vgp.search.prior.units import UnitSpace


@pytest.mark.parametrize(
    ("text", "strict", "repaired", "units"),
    [
        ("2*x*exp(-3*t) + 1", False, "unchanged", ["", "1/s", "m"]),
        ("x + t", False, "x + 1*t", ["m/s"]),
        ("sin(t)", False, "1*sin(1*t)", ["m", "1/s"]),
        ("2*t**1.5", False, "unchanged", ["m/s^1.5", ""]),
        ("x + d", True, "x + 1*d", ["m/km"]),
        ("max(x, 2*x)", True, "unchanged", [""]),
        *((text, True, None, None) for text in ("x + 1", "x*log(t)", "x*t", "x**t")),
    ],
)
def test_repair_and_constant_units(text, strict, repaired, units):
    names = ("x", "t", "d")
    space = UnitSpace(vgp.Units(["m", "s", "km"], "m", strict), names)
    tree = make_consistent(space, vgp.Expression.parse(text, names).nodes)
    assert (tree and str(vgp.Expression(tree, names))) == (text if repaired == "unchanged" else repaired)
    assert (tree and infer_constant_units(space, tree)) == units
