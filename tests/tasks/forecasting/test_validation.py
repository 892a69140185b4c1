import numpy as np
import pytest

from vgp import Expression
from vgp.evaluation import Objective
from vgp.tasks.forecasting.lags import LagSet
from vgp.tasks.forecasting.validation import RollingOriginValidator

LAGS = LagSet(("y",), (1,), ())
NOISE = np.random.default_rng(0).uniform(0, 1, 100)


def build_validator(series, horizon):
    objective = Objective.from_arrays("mse", series[1:], None, len(series) - 1)
    return RollingOriginValidator(LAGS, series[:, None], 80, horizon, objective)


def test_validation_loss_is_the_geometric_mean_over_lead_times():
    origins = np.arange(80, 98)
    errors = [np.mean(np.square(0.5**lead * NOISE[origins - 1] - NOISE[origins + lead - 1])) for lead in (1, 2, 3)]
    validator = build_validator(NOISE, 3)
    loss = validator.compute_validation_loss(Expression.parse("0.5*y_lag1", LAGS.names))
    assert loss == pytest.approx(np.prod(errors) ** (1 / 3))


@pytest.mark.parametrize(
    ("series", "text", "expected"),
    [
        (NOISE, "0.9*y_lag1", True),
        (NOISE, "1.1*y_lag1", False),
        (NOISE, "y_lag1**2 + 2", False),
        (NOISE, "log(y_lag1)", False),
        (NOISE, "1/(y_lag1 - y_lag1)", False),
        (np.arange(100.0), "y_lag1 + 1", True),
        (np.arange(100.0), "1.1*y_lag1", False),
        (1.1 ** np.arange(100), "1.1*y_lag1", True),
        (1.1 ** np.arange(100), "1.3*y_lag1", False),
    ],
)
def test_stable_formula_grows_no_faster_than_the_series(series, text, expected):
    validator = build_validator(series, 5)
    assert validator.is_stable(Expression.parse(text, LAGS.names)) == expected
