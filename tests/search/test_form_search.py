"""Fitting the named constants of a form, and their standard errors."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit

import vgp
from vgp.expressions.templates import FormulaTemplate

T = np.linspace(0, 10, 80)
FRAME = pd.DataFrame({"t": T})
FORMS = {
    "a*exp(-b*t) + c; a=-1e4; b=300": (lambda t, a, b, c: a * np.exp(-b * t) + c, (3, 0.7, 0.5)),
    "a*exp(-(t - m)**2/(2*s**2))/s": (lambda t, a, m, s: a * np.exp(-((t - m) ** 2) / (2 * s**2)) / s, (2, 7.3, 0.4)),
    "a*exp(-g*t)*cos(w*t)": (lambda t, a, g, w: a * np.exp(-g * t) * np.cos(w * t), (2, 0.2, 5.1)),
    "top*t**n/(k**n + t**n)": (lambda t, top, n, k: top * t**n / (k**n + t**n), (4, 2.6, 3)),
}


def fit_model(form, y, X=FRAME, **options):
    data = {name: options.pop(name) for name in ("sigma", "sample_weight") if name in options}
    return vgp.SymbolicRegressor(form=form, random_state=0, **options).fit(X, y, **data)


def get_values_and_errors(model):
    return np.array([constant[:2] for constant in model.constants_.values()]).T


@pytest.mark.parametrize("form", FORMS)
def test_constants_and_errors_match_curve_fit(form):
    function, true_constants = FORMS[form]
    y = function(T, *true_constants) + np.random.default_rng(0).normal(0, 0.05, len(T))
    values, covariance = curve_fit(function, T, y, true_constants, xtol=1e-13, ftol=1e-13)
    np.testing.assert_allclose(
        get_values_and_errors(fit_model(form, y)), [values, np.sqrt(np.diag(covariance))], rtol=1e-5
    )


def test_sigma_is_absolute_and_weights_are_relative(backend):
    function, true_constants = FORMS[form := next(iter(FORMS))]
    sigma = 0.02 + T / 50
    y = function(T, *true_constants) + np.random.default_rng(0).normal(0, 2 * sigma)
    for is_absolute, data in ((True, {"sigma": sigma}), (False, {"sample_weight": 7 / sigma**2})):
        values, covariance = curve_fit(function, T, y, true_constants, sigma, is_absolute, xtol=1e-13, ftol=1e-13)
        actual = get_values_and_errors(fit_model(form, y, backend=backend, generations=0, **data))
        np.testing.assert_allclose(actual, [values, np.sqrt(np.diag(covariance))], rtol=1e-5)


@pytest.mark.parametrize(("t_scale", "y_scale"), [(1e-9, 1e-30), (1e6, 1e20)])
def test_fit_is_scale_invariant(t_scale, y_scale):
    model = fit_model("a*exp(-b*t) + c", y_scale * (3 * np.exp(-0.7 * T) + 0.5), FRAME * t_scale)
    np.testing.assert_allclose(get_values_and_errors(model)[0], [3 * y_scale, 0.7 / t_scale, 0.5 * y_scale], rtol=1e-8)


# By form: the same family of curves in u = (t - min(t)) / range(t), and the constants that generate the data.
SHIFTED_CURVES = {
    "a + b*t": (lambda u, a, b: a + b * u, (2, 3)),
    "a*exp(-exp(b - c*t))": (lambda u, a, b, c: a * np.exp(-np.exp(b - c * u)), (5, 2, 7)),
    "a + b/(1 + c*t)": (lambda u, a, b, c: a + b / (1 + c * u), (1, 6, 4)),
    "a*sin(2*pi*t/P + p)": (lambda u, a, w, p: a * np.sin(w * u + p), (2, 90, 1)),
}


@pytest.mark.parametrize("form", SHIFTED_CURVES)
@pytest.mark.parametrize(("origin", "step"), [(-1900, 1), (1.7e9, 60)])
def test_optimum_does_not_depend_on_column_origin(form, origin, step):
    (function, true_constants), u = SHIFTED_CURVES[form], np.linspace(0, 1, 60)
    y = function(u, *true_constants) + np.random.default_rng(0).normal(0, 0.1, len(u))
    expected = function(u, *curve_fit(function, u, y, true_constants, xtol=1e-13, ftol=1e-13)[0])
    X = pd.DataFrame({"t": origin + step * np.arange(len(u))})
    np.testing.assert_allclose(fit_model(form, y, X, loss="mse", generations=1).predict(X), expected, atol=1e-5)


@pytest.mark.parametrize("loss", ["mse", "relative"])
def test_cubic_in_calendar_years_matches_polyfit(loss):
    years = np.arange(1995.0, 2025)
    y = 50 + 0.004 * (years - 2008) ** 3 - 0.3 * (years - 2008) + np.random.default_rng(0).normal(0, 0.2, len(years))
    expected = np.polynomial.Polynomial.fit(years, y, 3, w=1 / y if loss == "relative" else None)(years)
    X = pd.DataFrame({"t": years})
    np.testing.assert_allclose(fit_model("a + b*t + c*t**2 + d*t**3", y, X, loss=loss).predict(X), expected, rtol=1e-6)


def test_exact_line_on_timestamps_is_recovered():
    model = fit_model("a + b*t", 7 + 0.25 * np.arange(80), pd.DataFrame({"t": 1e9 + np.arange(80)}))
    np.testing.assert_allclose(get_values_and_errors(model)[0], [7 - 0.25e9, 0.25], rtol=1e-8)


def test_unidentifiable_constants_have_infinite_errors():
    model = fit_model("a*b*t + c", 2 * T + np.random.default_rng(0).normal(size=len(T)))
    assert np.isinf(get_values_and_errors(model)[1]).tolist() == [True, True, False]
    assert np.isfinite(model.predict_interval(FRAME)).all()
    assert np.isinf(fit_model("a*t + c", [1, 2], FRAME[:2]).predict_interval(FRAME)).all()


def measure_coverage(trial_count, draw_target, loss, row_count, sigma=None):
    """Return the fractions of 95% intervals that contain the true constants, and that contain new observations."""
    rng, t = np.random.default_rng(0), np.linspace(0, 4, row_count)
    mean, hits = 40 * np.exp(-0.5 * t), []
    for _ in range(trial_count):
        model = fit_model(
            "a*exp(-b*x0); a=40; b=0.5", draw_target(rng, mean), t[:, None], loss=loss, generations=0, sigma=sigma
        )
        (values, errors), (low, high) = get_values_and_errors(model), model.predict_interval(t[:, None], sigma=sigma)
        critical_value, new_y = model.model_.uncertainty.compute_critical_value(0.95), draw_target(rng, mean)
        hits.append(
            [np.mean(np.abs(values - [40, 0.5]) < critical_value * errors), np.mean((low < new_y) & (new_y < high))]
        )
    return np.mean(hits, axis=0)


SIGMA = np.linspace(0.2, 3, 30)
NOISE_MODELS = {
    "mse": (lambda rng, mean: rng.normal(mean, 1), "mse", 8),
    "sigma": (lambda rng, mean: rng.normal(mean, SIGMA), "mse", 30, SIGMA),
    "relative": (lambda rng, mean: mean * rng.normal(1, 0.03, len(mean)), "relative", 30),
    "poisson": (lambda rng, mean: rng.poisson(mean), "poisson", 30),
    "mae": (lambda rng, mean: rng.normal(mean, 1), "mae", 100),
}


@pytest.mark.slow
@pytest.mark.parametrize("noise", NOISE_MODELS)
def test_intervals_have_nominal_coverage(noise):
    constant_coverage, prediction_coverage = measure_coverage(200, *NOISE_MODELS[noise])
    print(noise, constant_coverage, prediction_coverage)
    assert constant_coverage == pytest.approx(0.95, abs=0.04)
    assert prediction_coverage == pytest.approx(0.95, abs=0.02)


def test_standard_errors_survive_saving_and_reselection(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 3, (1300, 2))
    y = 2.371 * X[:, 0] / X[:, 1] + rng.normal(0, 0.1, len(X))
    model = vgp.SymbolicRegressor(generations=10, random_state=0).fit(X[:300], y[:300])
    ((value, error, _),) = model.constants_.values()
    assert error == pytest.approx(0.1 / np.linalg.norm(X[:300, 0] / X[:300, 1]), rel=0.1)
    assert abs(value - 2.371) < 3 * error
    low, high = model.predict_interval(X[300:])
    assert np.mean((low < y[300:]) & (y[300:] < high)) == pytest.approx(0.95, abs=0.025)
    model.save(tmp_path / "model.json")
    for copy in (vgp.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        for choice in (0, "best"):
            assert copy.choose(choice).constants_ == model.choose(choice).constants_
            np.testing.assert_array_equal(copy.predict_interval(X, 0.5), model.predict_interval(X, 0.5))
    model.write_report(tmp_path / "report.html", train=(X, y))
    assert "assume that the formula has the correct form" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("form", "options", "message"),
    [
        ("a*exp(-b*time)", {}, "uses none of the columns t"),
        ("a*t; b=2", {}, "not a constant"),
        ("y = a*t", {}, "only the right side, 'a\\*t'"),
        ("a*t; a", {}, "name=number"),
        ("a*log(-1 - t)", {}, "No constants were found"),
        ("a*t", {"sigma": T}, "above zero"),
        ("a*t", {"sigma": [1, 2]}, "shape"),
        ("a*t", {"sigma": 1, "sample_weight": T}, "not both"),
        ("a*t", {"sigma": 1, "loss": "poisson"}, "cannot take sigma"),
        ("a*t", {"guesses": ["t"]}, "no search"),
    ],
)
def test_invalid_input_raises_input_error(form, options, message):
    with pytest.raises(vgp.InputError, match=message):
        fit_model(form, T, **options)


@pytest.mark.parametrize(
    ("text", "equivalent"),
    [("a*e^(-b*t)", "a*exp(-b*t)"), ("a*e**-t*t + e", "a*exp(-t)*t + e"), ("a*ln(t) + t^b", "a*log(t) + t**b")],
)
def test_form_accepts_mathematical_notation(text, equivalent):
    first, second = FormulaTemplate.parse(text, ["t"]), FormulaTemplate.parse(equivalent, ["t"])
    assert (first.nodes, first.constant_names) == (second.nodes, second.constant_names)


def test_e_can_be_a_constant_or_a_column():
    assert FormulaTemplate.parse("a*(1 - e^2)/(1 + e*cos(t))", ["t"]).constant_names == ("a", "e")
    assert FormulaTemplate.parse("e^b", ["e"]).nodes == FormulaTemplate.parse("t^b", ["t"]).nodes


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("a*Enzyme*x", "Did you mean `Enzyme (µg/mL)`?"),
        ("a*S*x", "Did you mean `[S] (mM)`?"),
        ("a*x*presure", "Did you mean pressure?"),
        ("a*x*Pressure", "Did you mean pressure?"),
        ("a*x*`wind (m/s)`", "no column named 'wind (m/s)'"),
        ("a*Enzyme (µg/mL)", "in backticks, as `Enzyme (µg/mL)`"),
        ("a*[S] (mM)", "in backticks, as `[S] (mM)`"),
    ],
)
def test_misspelled_column_name_is_rejected(text, advice):
    with pytest.raises(vgp.InputError, match=re.escape(advice)):
        FormulaTemplate.parse(text, ["x", "Enzyme (µg/mL)", "[S] (mM)", "pressure"])


def test_constant_with_initial_value_may_resemble_column_name():
    assert FormulaTemplate.parse("k*x + Pressure; Pressure=1", ["x", "K", "pressure"]).constant_names == (
        "k",
        "Pressure",
    )


@pytest.mark.parametrize(("start", "period"), [("", 12), ("; P=0.923", 12 / 13)])
def test_lowest_aliased_frequency_is_preferred_without_initial_value(start, period):
    months = np.arange(1.0, 37)
    y = 3 * np.sin(2 * np.pi * months / 12 + 0.6) + np.random.default_rng(0).normal(0, 0.1, 36)
    model = fit_model(f"a*sin(2*pi*t/P + p){start}", y, pd.DataFrame({"t": months}))
    assert abs(model.constants_["P"].value) == pytest.approx(period, rel=0.01)


SAMPLE_TIMES = {
    "years": np.arange(1950.0, 2020),
    "gaps": np.delete(np.arange(1950.0, 2020), np.r_[5:19, 30, 41:50]),
    "jitter": np.arange(1950.0, 2020) + np.random.default_rng(1).normal(0, 1e-4, 70),
}


@pytest.mark.parametrize(("sampling", "noise_std"), [("years", 0), ("years", 0.3), ("gaps", 0.3), ("jitter", 0.3)])
def test_lowest_equivalent_frequency_and_principal_phase_are_reported(sampling, noise_std):
    t = SAMPLE_TIMES[sampling]
    y = 5 + 2 * np.sin(2 * np.pi * t / 11 + 1) + np.random.default_rng(0).normal(0, noise_std, len(t))
    model = fit_model("c + a*sin(w*t + p)", y, pd.DataFrame({"t": t}), generations=2)
    _, amplitude, frequency, phase = get_values_and_errors(model)[0]
    assert (amplitude, frequency) == (pytest.approx(2, rel=0.1), pytest.approx(2 * np.pi / 11, rel=0.01))
    assert abs(phase) <= np.pi


def test_frequency_is_found_over_many_cycles():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 1000, 1500)
    y = np.cos(3.7 * t + 1) + rng.normal(0, 0.5, len(t))
    model = fit_model("a*cos(w*t + p)", y, pd.DataFrame({"t": t}), generations=0)
    assert model.constants_["w"].value == pytest.approx(3.7, rel=1e-4)
