import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from vgp.reports.plot import Axis, Plot, Series
from vgp.reports.svg import compute_ticks, generate_paths


def test_path_follows_axis_scales_and_breaks_at_nan():
    series = Series([1, np.nan, 10], [0, 1, 3], "line")
    plot = Plot("", Axis("", (1, 100), log=True), Axis("", (0, 4)), [series])
    assert list(generate_paths(plot, series)) == [("M0 2000M1000 500", "")]


@given(st.floats(-1e30, 1e30), st.floats(1e-9, 1e9), st.sampled_from([30, np.inf]))
def test_tick_labels_match_tick_positions(low, relative_range, log_ratio):
    axis = Axis.from_values("", [low, low + relative_range * max(abs(low), 1e-30)], log_ratio=log_ratio)
    percents, labels = zip(*compute_ticks(axis), strict=True)
    values = [float(label.replace("\N{MINUS SIGN}", "-").replace(",", "")) for label in labels]
    scale = np.log if axis.log else np.array
    assert len(labels) >= 2
    expected = 100 * (scale(values) - scale(axis.limits[0])) / np.ptp(scale(axis.limits))
    np.testing.assert_allclose(percents, expected, atol=0.01)
