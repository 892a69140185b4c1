import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from exported import load_python_module
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from vgp import GP, InputError, SymbolicRegressor, load
from vgp.search import ALGORITHMS

X = np.random.default_rng(0).uniform(1, 3, (80, 3))
Y = X[:, 0] * X[:, 1] + np.sqrt(X[:, 2]) / 3 + np.random.default_rng(1).normal(0, 0.05, 80)
NAMES = ["flow rate", "<b>", "N"]
make_regressor = partial(SymbolicRegressor, algorithm=GP(population=80), generations=5, random_state=0)


@pytest.mark.slow
@parametrize_with_checks(
    [SymbolicRegressor(generations=2), make_regressor(algorithm=GP(linear_scaling=True), generations=3)]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_pipeline_and_grid_search():
    search = GridSearchCV(
        make_pipeline(StandardScaler(), make_regressor()), {"symbolicregressor__max_size": [1, 9]}, cv=2
    )
    model = search.fit(X, X[:, 0] + X[:, 1] - 4).best_estimator_[-1]
    assert 1 < model.expression_.size <= model.max_size == 9


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frame_columns_are_matched_by_name(frame):
    columns = dict(zip(NAMES, X.T, strict=True))
    model = make_regressor().fit(frame(columns), Y)
    assert "`flow rate`" in str(model.expression_)
    shuffled = frame({"note": ["text"] * len(X)} | dict(reversed(columns.items())))
    np.testing.assert_array_equal(model.predict(shuffled), model.expression_(X))
    np.testing.assert_array_equal(model.predict(X), model.expression_(X))
    with pytest.raises(InputError, match="no column named 'flow rate'"):
        model.predict(frame({name: columns[name] for name in NAMES[1:]}))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_invalid_column_is_named_in_the_error(frame):
    with pytest.raises(InputError, match="Column 'site' holds inf"):
        make_regressor().fit(frame({"a": X[:, 0], "site": [np.inf] * len(X)}), Y)
    model = make_regressor(form="k*site").fit(frame({"site": X[:, 0]}), Y)
    with pytest.raises(InputError, match="Column 'site' must hold real numbers"):
        model.predict(frame({"site": ["text"]}))


def test_rows_of_zero_weight_are_ignored():
    corrupted_y, weights = np.where(np.arange(80) < 40, 1e6, Y), np.arange(80) >= 40
    assert make_regressor().fit(X, corrupted_y, weights).front_ == make_regressor().fit(X[40:], Y[40:]).front_


def test_duplicate_rows_equal_integer_weights_in_any_order():
    counts = np.arange(80) % 4
    model = make_regressor(algorithm="terms", generations=2)
    assert (
        clone(model).fit(X[::-1], Y[::-1], counts[::-1]).front_
        == model.fit(X.repeat(counts, 0), Y.repeat(counts)).front_
    )


def test_multiple_targets_are_fitted_independently(tmp_path):
    model = make_regressor().fit(X, pd.DataFrame({"p": Y, "q": X[:, 2]}))
    assert model.expression_ == [make_regressor().fit(X, Y).expression_, make_regressor().fit(X, X[:, 2]).expression_]
    model.choose(0, target="p").save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert loaded.targets_ == ("p", "q")
    np.testing.assert_array_equal(loaded.predict(X), np.column_stack((model.front_[0][0](X), X[:, 2])))


def test_choose_selects_another_formula_from_the_front():
    model = make_regressor().fit(X, Y)
    np.testing.assert_array_equal(model.choose(0).predict(X), model.front_[0](X))
    assert model.choose("best").expression_ == model.front_[-1] != model.front_[0]
    assert model.losses_[-1] == pytest.approx(np.abs(model.predict(X) - Y).mean())
    with pytest.raises(InputError, match="outside the front"):
        model.choose(99)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_warm_start_equals_one_longer_fit_after_pickling(algorithm):
    uninterrupted = make_regressor(algorithm=algorithm, generations=2).fit(X, Y)
    partial_fit = make_regressor(algorithm=algorithm, generations=1, warm_start=True).fit(X, Y)
    assert pickle.loads(pickle.dumps(partial_fit)).set_params(generations=2).fit(X, Y).front_ == uninterrupted.front_
    assert partial_fit.fit(X, Y).front_ == uninterrupted.front_


def test_warm_start_repeats_a_spent_generation_budget():
    model = make_regressor(generations=10, warm_start=True, random_state=np.random.RandomState(3))
    uninterrupted = clone(model).set_params(generations=20).fit(X, Y)
    assert model.fit(X, Y).front_ != uninterrupted.front_
    assert model.fit(X, Y).front_ == uninterrupted.front_


def test_rejected_warm_start_leaves_the_estimator_unchanged():
    model = make_regressor(warm_start=True).fit(X, Y)
    front = model.front_
    with pytest.raises(InputError, match="other data"):
        model.fit(X, Y + 1)
    with pytest.raises(InputError, match="another loss"):
        model.set_params(loss="mse").fit(X, Y)
    assert (model.front_, model.runs_["y"].generation) == (front, 5)
    assert model.set_params(loss=None).fit(X, Y).runs_["y"].generation == 10


@dataclass
class InterruptingGP(GP):
    def step(self, rng, problem, state):
        if STEPS_UNTIL_INTERRUPT and len(STEPS_UNTIL_INTERRUPT) == 1:
            signal.raise_signal(signal.SIGINT)
        del STEPS_UNTIL_INTERRUPT[:1]
        return super().step(rng, problem, state)


STEPS_UNTIL_INTERRUPT = []


@pytest.mark.parametrize("handler", [signal.default_int_handler, lambda *_: signal.default_int_handler(*_)])
def test_sigint_leaves_a_model_that_can_be_warm_started(handler):
    previous_handler = signal.signal(signal.SIGINT, handler)
    try:
        STEPS_UNTIL_INTERRUPT[:] = [None] * 3
        with pytest.warns(UserWarning, match="interrupted after"):
            model = make_regressor(algorithm=InterruptingGP(population=80), warm_start=True).fit(X, Y)
        assert signal.getsignal(signal.SIGINT) is handler
    finally:
        STEPS_UNTIL_INTERRUPT.clear()
        signal.signal(signal.SIGINT, previous_handler)
    assert (model.runs_["y"].ended, model.runs_["y"].generation) == ("interrupted", 2)
    assert model.front_ == make_regressor(generations=2).fit(X, Y).front_
    assert model.fit(X, Y).front_ == make_regressor().fit(X, Y).front_


def test_sigint_stops_cross_validation():
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        STEPS_UNTIL_INTERRUPT[:] = [None] * 2
        with pytest.raises(KeyboardInterrupt):
            cross_val_score(make_regressor(algorithm=InterruptingGP(population=80)), X, Y, cv=2)
    finally:
        STEPS_UNTIL_INTERRUPT.clear()
        signal.signal(signal.SIGINT, previous_handler)


def test_fit_works_off_the_main_thread():
    with ThreadPoolExecutor() as pool:
        assert pool.submit(make_regressor().fit, X, Y).result().front_ == make_regressor().fit(X, Y).front_


def test_fit_writes_no_file_and_prints_only_if_verbose(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    make_regressor().fit(X, Y)
    assert (capfd.readouterr(), list(tmp_path.iterdir())) == (("", ""), [])
    make_regressor(verbose=True).fit(X, Y)
    assert "y: generation 0 of 5" in capfd.readouterr().err


def test_loaded_model_predicts_and_refits_identically(tmp_path):
    frame = pd.DataFrame(X, columns=NAMES)
    model = make_regressor(random_state=None, dtype=np.float32, algorithm=GP(80, constant_range=2)).fit(frame, Y)
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    np.testing.assert_array_equal(loaded.predict(frame[NAMES[::-1]]), model.predict(frame))
    assert loaded.front_ == model.front_ == clone(loaded).fit(frame, Y).front_
    with pytest.raises(InputError, match="holds no search"):
        loaded.set_params(warm_start=True).fit(frame, Y)


CUSTOM_OPERATOR_SCRIPT = """
import pickle, numpy as np, vgp
from vgp.operators import operator

@operator
def quadratic(xp, a):
    return a * a + a

X = np.arange(20.0)[:, None]
y = X[:, 0] * (X[:, 0] + 1)
model = vgp.SymbolicRegressor("gp", operators=[quadratic, "+"], generations=2, random_state=0).fit(X, y)
model.save("model.json")
open("model.pickle", "wb").write(pickle.dumps(model))
assert str(pickle.loads(pickle.dumps(model)).expression_) == "quadratic(x0)"
assert str(vgp.load("model.json").expression_) == "quadratic(x0)"
"""


@pytest.mark.slow
def test_loading_names_an_unregistered_custom_operator(tmp_path):
    subprocess.run([sys.executable, "-c", CUSTOM_OPERATOR_SCRIPT], cwd=tmp_path, check=True)
    with pytest.raises(InputError, match="Unknown operator 'quadratic'"):
        load(tmp_path / "model.json")
    with pytest.raises(InputError, match="Unknown operator 'quadratic'"):
        pickle.loads((tmp_path / "model.pickle").read_bytes())


def test_notebook_html_escapes_column_names():
    model = make_regressor()
    assert "The front" not in model._repr_mimebundle_()["text/html"]
    model.fit(pd.DataFrame(X, columns=NAMES), Y)
    for html in (model._repr_mimebundle_()["text/html"], model._repr_html_(), model.front_._repr_html_()):
        assert "`&lt;b&gt;`" in html
        assert f"chosen: {len(model.front_) - 1}" in html


def test_plots_and_report_show_the_requested_target(tmp_path):
    targets = pd.DataFrame({"p": Y, "q & r": 2 * X[:, 2]})
    model = make_regressor().fit(X, targets)
    axes = model.plot_predictions(X, targets, target="q & r", ax=Figure().subplots())
    assert "q & r" in axes.get_xlabel()
    assert model.plot_front(X, targets, target=0, ax=Figure().subplots()).has_data()
    model.write_report(tmp_path / "report.html", (X[:60], targets[:60]), (X[60:], targets[60:]), target=1)
    assert "q &amp; r" in (tmp_path / "report.html").read_text("utf-8")
    with pytest.raises(InputError, match="target must be one of 'p', 'q & r'"):
        model.plot_front(X, targets)


def test_predict_and_export_require_only_the_used_columns(tmp_path):
    frame = pd.DataFrame({"unused": [3.0, 1, 4, 1], "x": [1.0, 2, 3, 4]})
    model = SymbolicRegressor(form="k*x").fit(frame, 2 * frame["x"])
    exported = load_python_module(model.to_python(), tmp_path)["predict"]
    for new_frame in (frame[["x"]], frame.assign(unused=np.nan), pl.DataFrame({"x": [1, 2, 3, 4]})):
        assert model.predict(new_frame).tolist() == exported(new_frame).tolist() == pytest.approx([2, 4, 6, 8])
    assert (model.to_c(), model.to_latex(3)) == (model.expression_.to_c(), model.expression_.to_latex(3))
    with pytest.raises(InputError, match="'x' holds inf at row index 1"):
        model.predict(frame.replace(2, np.inf))
    with pytest.raises(InputError, match=r"as in write_report\(path, \(X, y\)\)"):
        model.write_report(tmp_path / "report.html", frame, frame["x"])


def test_missing_target_value_is_reported_by_row_index():
    with pytest.raises(InputError, match="y holds nan at row index 2"):
        SymbolicRegressor().fit(np.arange(4.0)[:, None], [1, 2, np.nan, 4])


def test_warm_start_extends_a_converged_search():
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 5, (80, 2))
    model = SymbolicRegressor(random_state=0, warm_start=True).fit(X, y := X[:, 0] + rng.normal(0, 0.5, 80))
    (first,) = model.runs_.values()
    (second,) = model.fit(X, y).runs_.values()
    assert (first.ended, second.generation) == ("settled", first.generation + 200)
