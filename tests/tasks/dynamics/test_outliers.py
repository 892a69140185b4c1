from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.signal import lfilter

from vgp.tasks.dataset import Dataset
from vgp.tasks.dynamics.outliers import mask_outliers
from vgp.tasks.forecasting.calendar import Timestamps

T = np.linspace(0, 10, 150)
NOISE = np.random.default_rng(0).normal(size=150)


def build_dataset(x, t=T, run_length=150, **fields):
    ids, times = np.arange(len(x)) // run_length, Timestamps("t", t, False)
    return Dataset(x[:, None], None, ("x",), ("dx/dt",), times=times, trajectory_ids=ids, **fields)


@pytest.mark.parametrize("noise_std", [0, 0.05])
@pytest.mark.parametrize(
    "errors",
    [
        {0: -999},
        {149: 1e200},
        {20: 5, 70: -6, 71: 9, 100: 5.5},
        dict.fromkeys(range(40, 60), -999),
        dict.fromkeys(range(1, 150, 3), -999),
    ],
    ids=["first", "last", "several", "long run", "frequent sentinel"],
)
def test_errors_are_masked_in_any_row_order(errors, noise_std):
    x, order = np.sin(T) + noise_std * NOISE, np.random.default_rng(0).permutation(150)
    x[list(errors)] = list(errors.values())
    dataset, (rows,) = mask_outliers(build_dataset(x[order], T[order]))
    assert sorted(order[rows]) == list(errors)
    assert np.flatnonzero(np.isnan(dataset.X)).tolist() == rows.tolist()


def test_error_in_a_short_run_is_named_by_its_line():
    x = np.outer(np.arange(1, 7), np.exp(-np.arange(4.0))).ravel()
    x[9] = -999
    dataset, _ = mask_outliers(build_dataset(x, T[:24], 4, line_numbers=np.arange(24) + 2))
    assert dataset.notes == ("Excluded 1 outlier of 'x': line 11.",)


def compute_rossler_spikes():
    def compute_derivatives(_, x):
        return [-x[1] - x[2], x[0] + 0.2 * x[1], 0.2 + x[2] * (x[0] - 5.7)]

    return solve_ivp(compute_derivatives, (0, 60), [1, 5, 0], t_eval=6 * T, rtol=1e-8).y[2]


@pytest.mark.parametrize(
    "x",
    [
        compute_rossler_spikes(),
        np.exp(-0.3 * T) - np.exp(-90 * T),
        np.exp(20 * T),
        NOISE,
        1.0 * (NOISE > 2),
        np.sign(T - 5),
    ],
    ids=["spikes", "fast transient", "growth", "noise", "quantized", "step"],
)
def test_features_of_a_solution_are_not_outliers(x):
    assert not mask_outliers(build_dataset(x))[1][0].size


@pytest.mark.parametrize("length", [1, 15])
@pytest.mark.parametrize("is_real", [False, True])
def test_remote_control_is_an_outlier_unless_the_state_responds(length, is_real):
    usual, noise = np.sin(T), np.random.default_rng(0).normal(0, 0.1, len(T))
    u = np.where((np.arange(len(T)) - 40) // length == 0, 50, usual)
    x = lfilter([0, 0.1], [1, -0.9], u if is_real else usual) + noise
    dataset = replace(build_dataset(x), X=np.column_stack((x, u)), feature_names=("x", "u"))
    assert mask_outliers(dataset)[1][0].tolist() == ([] if is_real else list(range(40, 40 + length)))
