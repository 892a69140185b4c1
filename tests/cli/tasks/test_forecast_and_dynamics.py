import runpy

import numpy as np
import pandas as pd
import pytest
from command_line import read_result
from scipy.signal import lfilter

from vgp import load

OVERRIDES = ("generations=6", "progress=false", "hydra.run.dir=run")


@pytest.fixture
def sales(tmp_path):
    """The last three rows hold the input alone."""
    price, values = np.random.default_rng(0).uniform(1, 2, 83), [1.0]
    for current_price in price[1:]:
        values.append(0.5 * values[-1] + 2 * current_price)
    frame = pd.DataFrame({"day": pd.date_range("2020", periods=83), "price": price, "<b>sales": values})
    frame.assign(**{"<b>sales": values[:80] + [np.nan] * 3})[::-1].to_csv(tmp_path / "sales.csv", index=False)
    return frame


@pytest.fixture
def decay(tmp_path):
    t = np.linspace(0, 3, 60)
    runs = [
        pd.DataFrame({"run": name, "Time (s)": t, "x": x0 * np.exp(-2 * t) + force / 2, "force, N": force})
        for name, x0, force in (("a", 1.0, 1.0), ("b", -3.0, 2.0), ("c", 2.0, -4.0))
    ]
    frame = pd.concat(runs, ignore_index=True)
    frame.assign(x=frame.x.mask(frame.index == 7)).to_csv(tmp_path / "decay.csv", index=False)
    return frame


def test_forecast_with_exogenous_input_end_to_end(run_cli, sales, tmp_path):
    run = run_cli("task=forecast", "data=sales.csv", "features=[price]", "task.lags=[1,2]", *OVERRIDES)
    result, expected = read_result(tmp_path / "run"), sales["<b>sales"][80:]
    assert "Sorted the rows by 'day'" in run.stdout
    assert result["test"]["rmse"] < 1e-9 < result["test"]["baselines"]["last value"]["rmse"]
    assert np.allclose(pd.read_csv("run/forecast.csv").forecast, expected)
    assert np.allclose(load("run").predict(3, sales[80:]), expected)
    assert np.allclose(runpy.run_path("run/formula.py")["predict"]([[2, 0, 1]]), 3)
    assert "<b>sales" not in (tmp_path / "run/report.html").read_text("utf-8")

    sales[80:][["price"]].to_csv("future.csv", index=False)
    for data in ("sales.csv", "future.csv"):
        assert run_cli("task=predict", "model=run", f"data={data}", f"output=from_{data}").error is None
        assert np.allclose(pd.read_csv(f"from_{data}")[["step", "forecast"]], np.column_stack(([1, 2, 3], expected)))
    assert list(pd.read_csv("from_sales.csv").date) == ["2020-03-21", "2020-03-22", "2020-03-23"]
    sales[81:][["day", "price"]].to_csv("late.csv", index=False)
    assert "inputs start at 2020-03-22" in run_cli("task=predict", "model=run", "data=late.csv").error
    assert "future values of 'price'" in run_cli("task=predict", "model=run").error
    assert "as many rows" in run_cli("task=predict", "model=run", "data=future.csv", "task.horizon=4").error


def test_predict_continues_from_the_given_series(run_cli):
    sinusoid = np.sin(np.arange(100) / 2)
    pd.DataFrame({"y": sinusoid[:60]}).to_csv("old.csv", index=False)
    pd.DataFrame({"y": sinusoid[90:95]}).to_csv("new.csv", index=False)
    assert run_cli("task=forecast", "data=old.csv", "report=false", *OVERRIDES).error is None
    run_cli("task=predict", "model=run", "data=new.csv", "task.horizon=5", "output=out.csv")
    assert np.allclose(pd.read_csv("out.csv"), np.column_stack((np.arange(1, 6), sinusoid[95:])))
    run_cli("task=predict", "model=run", "task.horizon=3", "output=next.csv")
    assert np.allclose(pd.read_csv("next.csv").forecast, sinusoid[60:63])


MONTHS = pd.date_range("1968-01", periods=30, freq="MS")


@pytest.mark.parametrize(
    ("times", "next_time"),
    [
        ({"Year": np.arange(1991, 2021)}, "2021"),
        ({"": np.arange(1991, 2021)}, "2021"),
        ({"week": np.arange(30)}, "30"),
        ({"Month": MONTHS.strftime("%b-%y")}, "1970-07-01"),
        ({"year": MONTHS.year, "month": MONTHS.month}, "1970-07-01"),
        ({"year": MONTHS.year, "month": MONTHS.month_name()}, "1970-07-01"),
        ({"year": 2000 + np.arange(30) // 4, "quarter": np.arange(30) % 4 + 1}, "2007-07-01"),
        ({"period": pd.period_range("2000", periods=30, freq="Q")}, "2007-07-01"),
        ({"date": pd.bdate_range("2024-01-01", periods=30)}, "2024-02-12"),
        (
            {"date": np.repeat(["2024-01-01", "2024-01-02"], [24, 6]), "time": [f"{h % 24}:00" for h in range(30)]},
            "2024-01-02T06:00:00",
        ),
    ],
)
def test_descending_time_columns_are_sorted(run_cli, times, next_time):
    pd.DataFrame(times | {"y": 100 + 5 * np.arange(30)})[::-1].to_csv("y.csv", index=False)
    assert run_cli("task=forecast", "data=y.csv", "report=false", *OVERRIDES, "generations=1").error is None
    _, time, value = pd.read_csv("run/forecast.csv", dtype=str).iloc[0]
    assert (time, float(value)) == (next_time, pytest.approx(250))


def test_skipped_business_day_requires_rows_are_steps(run_cli):
    days = pd.bdate_range("2024-01-01", periods=41).delete(10)
    pd.DataFrame({"day": days, "y": np.arange(40)}).to_csv("y.csv", index=False)
    assert "2024-01-15 is expected" in run_cli("task=forecast", "data=y.csv", *OVERRIDES).error
    assert run_cli("task=forecast", "data=y.csv", "task.rows_are_steps=true", *OVERRIDES).error is None
    assert run_cli("task=predict", "model=run", "data=y.csv", "task.horizon=1", "output=out.csv").error is None
    assert np.allclose(pd.read_csv("out.csv"), [[1, 40]])


def test_diverging_forecast_saves_the_model_and_the_earlier_steps(run_cli, tmp_path):
    pd.DataFrame({"y": 1.001**2.0 ** np.arange(12)}).to_csv("y.csv", index=False)
    assert (
        "diverged at step 9" in run_cli("task=forecast", "data=y.csv", "task.lags=1", "test_size=0", *OVERRIDES).stdout
    )
    assert len(pd.read_csv("run/forecast.csv")) == 8
    assert (tmp_path / "run/report.html").exists()
    assert "diverged at step 9" in run_cli("task=predict", "model=run").error


@pytest.fixture
def sinusoid(tmp_path):
    t = np.arange(120) / 8
    x, v = np.array([np.sin(t), np.cos(t)]) * np.exp(-t / 9) + np.random.default_rng(0).normal(0, 0.01, (2, 120))
    pd.DataFrame({"t": t, "x": x, "v": v}).to_csv(tmp_path / "sinusoid.csv", index=False)


@pytest.fixture
def controlled_system(tmp_path):
    """dx/dt = 3*u - 2*x, with noise, under a control that may jump at each sample."""
    rng, decay_factor = np.random.default_rng(0), np.exp(-2 * 0.02)
    u = rng.choice([-1.0, 1.0], 500)
    x = lfilter([0, 1.5 * (1 - decay_factor)], [1, -decay_factor], u)
    frame = pd.DataFrame({"t": 0.02 * np.arange(500), "u": u, "x": x + 0.01 * x.std() * rng.normal(size=500)})
    frame.to_csv(tmp_path / "controlled_system.csv", index=False)


@pytest.mark.parametrize("task", ["forecast", pytest.param("dynamics", marks=pytest.mark.slow)])
def test_resumed_run_equals_one_longer_run(run_cli, sinusoid, task, tmp_path):
    start = (f"task={task}", "data=sinusoid.csv", "seed=0", "report=false")
    run_cli(*start, "generations=10", "hydra.run.dir=short")
    run_cli("resume=short", "generations=20", "hydra.run.dir=resumed")
    run_cli(*start, "generations=20", "hydra.run.dir=long")
    assert read_result(tmp_path / "resumed")["generations"] == 20
    assert load("resumed").front_ == load("long").front_


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "stop_reason"),
    # On noisy samples, dynamics derives a generation budget from the noise, which ends before the search converges.
    [
        (("task=forecast", "data=autoregression.csv"), "settled"),
        (("task=dynamics", "task.controls=u", "data=controlled_system.csv"), "generations"),
    ],
    ids=["forecast", "dynamics"],
)
def test_finished_default_run_resumes_to_the_same_model(run_cli, controlled_system, task, stop_reason, tmp_path):
    series = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=300))
    pd.DataFrame({"x": series}).to_csv("autoregression.csv", index=False)
    run_cli(*task, "seed=0", "report=false", "hydra.run.dir=first")
    assert read_result(tmp_path / "first")["ended"] == stop_reason
    assert run_cli("resume=first", "hydra.run.dir=resumed").error is None
    assert load("resumed").front_ == load("first").front_


@pytest.mark.parametrize("header", ["", "Unnamed: 0", "index", "row"])
def test_row_number_column_is_not_a_state(run_cli, decay, header, tmp_path):
    decay.set_axis(np.tile(np.arange(60), 3)).to_csv("numbered.csv", index_label=header or None)
    run = run_cli("task=dynamics", "data=numbered.csv", "task.controls=['force, N']", "report=false", *OVERRIDES)
    assert "appears to be an identifier" in run.stdout
    assert list(read_result(tmp_path / "run")["equations"]) == ["dx/dt"]


def test_held_out_r2_is_high_with_a_switching_control_and_noise(run_cli, controlled_system, tmp_path):
    assert run_cli("task=dynamics", "data=controlled_system.csv", "task.controls=u", "seed=0", *OVERRIDES).error is None
    assert read_result(tmp_path / "run")["equations"]["dx/dt"]["test"]["r2"] > 0.99


@pytest.mark.parametrize(
    ("corrupt_frame", "message"),
    [
        (lambda frame: frame.assign(day=frame.day.where(frame.index != 5, frame.day[4])), "repeats an earlier time"),
        (lambda frame: frame.assign(price=frame.price.mask(frame.index == 5)), "'price' is empty (line 7)"),
        (lambda frame: frame.drop(5), "2020-01-05 is followed by 2020-01-07, where 2020-01-06 is expected"),
        (lambda frame: frame[:12], "a lag of 12 needs 16"),
    ],
)
def test_forecast_rejects_invalid_input(run_cli, sales, corrupt_frame, message):
    corrupt_frame(sales).to_csv("bad.csv", index=False)
    assert message in run_cli("task=forecast", "data=bad.csv", "features=price", "task.lags=12", *OVERRIDES).error


def test_dynamics_with_trajectories_and_a_control(run_cli, decay, tmp_path):
    run = run_cli("task=dynamics", "data=decay.csv", "task.time=Time (s)", "task.controls=['force, N']", *OVERRIDES)
    assert "Dropped 1 row where 'x' is empty" in run.stdout
    assert read_result(tmp_path / "run")["equations"]["dx/dt"]["test"]["r2"] > 1 - 1e-6
    assert np.allclose(runpy.run_path("run/formula_1_x.py")["predict"]([[10, 0], [0, 10]]), [-20, 10])
    assert "dx/dt against x" in (tmp_path / "run/report.html").read_text("utf-8")
    assert np.allclose(load("run").simulate([1.0], [0, 1], u=[0, 0])[-1], np.exp(-2))

    run_cli("task=predict", "model=run", "data=decay.csv", "output=out.csv")
    predictions = pd.read_csv("out.csv")
    assert np.allclose(predictions["dx/dt"], predictions["force, N"] - 2 * predictions.x, atol=1e-6, equal_nan=True)


@pytest.mark.parametrize(
    ("dropped_columns", "arguments", "message"),
    [
        ("run", (), "task.trajectory=NAME"),
        ("Time (s)", (), "task.step=NUMBER"),
        ([], ("task.controls=x", "features=x"), "'x' has two roles"),
        ([], ("target=x",), "no target"),
    ],
)
def test_dynamics_rejects_invalid_input(run_cli, decay, dropped_columns, arguments, message):
    decay.drop(columns=dropped_columns).to_csv("bad.csv", index=False)
    assert message in run_cli("task=dynamics", "data=bad.csv", *arguments, *OVERRIDES).error


def test_forecast_detects_a_short_season_and_warns_if_a_baseline_is_better(run_cli, tmp_path):
    visits = np.tile([90, 100, 110, 100, 120, 30, 20], 5) + np.random.default_rng(0).normal(size=35)
    pd.DataFrame({"visits": visits}).to_csv("week.csv", index=False)
    run = run_cli("task=forecast", "data=week.csv", "report=false", *OVERRIDES)
    assert read_result(tmp_path / "run")["test"]["rmse"] < 3
    assert "seasonal naive" in run.stdout
    assert "Do not rely" not in run.stdout

    shifted = np.random.default_rng(0).normal(size=100) + 50 * (np.arange(100) >= 80)
    pd.DataFrame({"y": shifted}).to_csv("shifted.csv", index=False)
    run = run_cli("task=forecast", "data=shifted.csv", "task.horizon=1", *OVERRIDES[:2], "hydra.run.dir=mean")
    assert "Do not rely on this formula" in run.stdout
    assert any("Do not rely" in note for note in read_result(tmp_path / "mean")["notes"])


def test_dynamics_fits_a_form_to_incomplete_rows_and_scores_the_simulation(run_cli, tmp_path):
    t = np.linspace(0, 6, 60)
    X = np.column_stack((np.exp(-0.4 * t), 1 - np.exp(-0.4 * t))) + np.random.default_rng(0).normal(0, 0.01, (60, 2))
    X[::3, 1] = np.nan
    pd.DataFrame({"t": t, "x": X[:, 0], "y": X[:, 1]}).to_csv("conversion.csv", index=False)
    run = run_cli("task=dynamics", "data=conversion.csv", "form=dx/dt = -k*x; dy/dt = k*x", *OVERRIDES)
    result = read_result(tmp_path / "run")
    assert result["rows"] == 60
    assert abs(result["constants"]["k"]["value"] - 0.4) < 3 * result["constants"]["k"]["error"] < 0.02
    for split in ("train", "test"):
        rmse = result["equations"]["dy/dt"]["simulation"][split]["rmse"]
        assert rmse == pytest.approx(0.01, rel=0.5)
        assert f"{rmse:.6g}" in run.stdout
    assert "standard error" in (tmp_path / "run/report.html").read_text("utf-8")


def test_dynamics_refits_to_all_samples_after_the_test(run_cli, tmp_path):
    t = np.linspace(0, 6, 60)
    pd.DataFrame({"t": t, "x": np.exp(0.4 * t) + np.random.default_rng(0).normal(0, 0.1, 60)}).to_csv(
        "growth.csv", index=False
    )
    results = {}
    for name, key in {"refitted": "refit=true", "tested": "refit=false", "whole": "test_size=0"}.items():
        run_cli(
            "task=dynamics",
            "data=growth.csv",
            "form=dx/dt = k*x",
            key,
            "report=false",
            *OVERRIDES[:2],
            f"hydra.run.dir={name}",
        )
        results[name] = read_result(tmp_path / name)
    refitted, tested, whole = (result["constants"]["k"]["value"] for result in results.values())
    assert abs(refitted - whole) < 1e-5 < abs(tested - whole)
    assert results["refitted"]["equations"]["dx/dt"]["test"] == results["tested"]["equations"]["dx/dt"]["test"]


@pytest.mark.parametrize(("frequency", "axis_label"), [("MS", "year"), ("D", "days since 2020-01-01")])
def test_forecast_report_shows_the_dates(run_cli, tmp_path, frequency, axis_label):
    dates = pd.date_range("2020-01-01", periods=61, freq=frequency)
    pd.DataFrame({"date": dates[:60], "y": np.sin(np.arange(60))})[::-1].to_csv("data.csv", index=False)
    run_cli("task=forecast", "data=data.csv", "task.lags=2", "generations=0", "hydra.run.dir=run")
    page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert f">{axis_label}<" in page and f">{dates[60].date()}<" in page
