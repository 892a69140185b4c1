"""The penalty for leaving the range of a noisy target beyond a heavy tail."""

import numpy as np
import pytest

import vgp
from vgp.tasks.regression import RegressionModel
from vgp.tasks.settings import Settings
from vgp.tasks.tail_risk import add_tail_penalties

RNG = np.random.default_rng(0)
NOISE, UNIFORM = RNG.normal(size=300), RNG.uniform(1, 5, 300)
FRONT = tuple(vgp.Expression.parse(text, ["x0"]) for text in ("0.5*tanh(x0)", "-0.1*(x0 - 3)**2"))


def compute_penalties(x, noise_std):
    X = x[:, None]
    y = FRONT[1](X) + noise_std * NOISE
    losses = tuple(np.mean(np.square(formula(X) - y)) for formula in FRONT)
    model = RegressionModel(FRONT, "mse", losses, (0.0, 0.0), 0)
    return add_tail_penalties(model, Settings().problem(X, y)).description_lengths


def test_parabola_in_a_heavy_tailed_column_is_penalized():
    bounded, parabola = compute_penalties(np.append(UNIFORM[1:], 11), noise_std=1)
    assert bounded == 0 and parabola > 0.3


@pytest.mark.parametrize(("largest_value", "noise_std"), [(5, 1), (11, 0.05)], ids=["light_tail", "accurate_formula"])
def test_other_parabolas_are_not_penalized(largest_value, noise_std):
    assert compute_penalties(np.append(UNIFORM[1:], largest_value), noise_std)[1] == 0
