import re

import numpy as np
from report_helpers import make_report

from vgp.reports.effects import build_effect_plots


def test_effects_are_ranked_by_importance_and_have_the_formula_slope():
    report = make_report("b + 3*c")
    plots = build_effect_plots(report.model.expression, report.train, "y")
    assert list(plots) == ["c", "b"]
    assert re.fullmatch(r"c . 7\d%", plots["c"].title)
    median = plots["c"].series[-1]
    np.testing.assert_allclose(np.diff(median.y) / np.diff(median.x), 3)
