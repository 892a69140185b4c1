"""The confidence interval of a median."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import quantile_test

from vgp.cli.sweep.medians import compute_median_interval


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=80))
def test_interval_matches_scipy_or_is_the_range(values):
    center, low, high, confidence = compute_median_interval(values)
    expected = quantile_test(values).confidence_interval()
    assert (low, high) == ((min(values), max(values)) if math.isnan(expected.low) else tuple(expected))
    assert center == pytest.approx(np.median(values))
    assert (confidence >= 0.95) == (len(values) >= 6)
