import pickle

import numpy as np
import pandas as pd
import pytest

import vgp
from vgp.tasks.dataset import Dataset
from vgp.tasks.group_labels import convert_labels, is_group_column

FORM = "a*exp(-k*t)"


def make_decays(group_count=8, row_count=8, noise=0.03, seed=0):
    """Return a frame of decays with proportional noise, and the amplitude of each subject."""
    rng, subject = np.random.default_rng(seed), np.repeat(np.arange(group_count), row_count)
    amplitudes, t = rng.uniform(4, 12, group_count), rng.uniform(0, 8, len(subject))
    y = amplitudes[subject] * np.exp(-0.37 * t) * rng.normal(1, noise, len(t))
    return pd.DataFrame({"subject": subject, "t": t, "y": y}), amplitudes


FRAME, AMPLITUDES = make_decays()
X, Y, SUBJECT = FRAME[["t"]], FRAME.y, FRAME.subject.to_numpy()


def fit_form(X=X, y=Y, groups=SUBJECT, form=FORM, generations=2, **arguments):
    return vgp.SymbolicRegressor(form=form, generations=generations, random_state=0).fit(
        X, y, groups=groups, **arguments
    )


@pytest.fixture(scope="module")
def model():
    with pytest.warns(UserWarning, match="'subject' holds labels, so it defines groups"):
        return vgp.SymbolicRegressor(generations=10, random_state=0).fit(FRAME[["subject", "t"]], Y)


def test_search_finds_one_decay_with_an_amplitude_for_each_subject(model):
    assert f"{model.group_expression_:.2}" == "c1*exp(-0.37*t)"
    assert list(model.feature_names_in_) == ["t"]
    values, errors, _ = zip(*(model.group_constants_[subject]["c1"] for subject in range(8)), strict=True)
    assert (np.abs(values - AMPLITUDES) < 3.5 * np.array(errors)).all()
    assert max(errors) < 0.2
    assert model.group_stds_ == {"c1": pytest.approx(AMPLITUDES.std(ddof=1), rel=0.05)}
    assert model.noise_model_.relative_std == pytest.approx(0.03, rel=0.3)
    assert (np.diff(model.losses_) < 0).all()


def test_printed_formula_and_constants_are_the_model(model):
    amplitudes = [model.group_constants_[subject]["c1"].value for subject in SUBJECT]
    printed = vgp.Expression.parse(str(model.group_expression_))(FRAME.assign(c1=amplitudes))
    np.testing.assert_array_equal(model.predict(FRAME), printed)
    np.testing.assert_array_equal(model.predict(X, groups=SUBJECT.astype(str)), printed)
    np.testing.assert_array_equal(model.predict(X, groups=SUBJECT * 1.0), printed)


def test_new_group_has_the_population_constants_and_a_wider_interval(model):
    population = model.expression_(X)
    for arguments in ((X,), (FRAME, False), (X, [99] * 64), (X, [None] * 64)):
        np.testing.assert_allclose(model.predict(*arguments), population, rtol=1e-15)
    np.testing.assert_allclose(model.predict_interval(X), model.predict_interval(X, groups=["new"] * 64))
    assert (np.ptp(model.predict_interval(X), axis=0) > 3 * np.ptp(model.predict_interval(FRAME), axis=0)).all()
    assert model.score(X, Y, groups=SUBJECT) > 0.99 > model.score(X, Y)


def test_intervals_cover_new_rows_and_new_groups():
    frame = make_decays(300, 6, seed=1)[0]
    is_train = (frame.subject < 150) & (frame.index % 6 < 3)
    model = fit_form(frame[["subject", "t"]][is_train], frame.y[is_train], "subject")
    for test in (frame[~is_train & (frame.subject < 150)], frame[frame.subject >= 150]):
        low, high = model.predict_interval(test, level=0.9)
        assert np.mean((low < test.y) & (test.y < high)) == pytest.approx(0.9, abs=0.06)


def test_save_load_and_pickle_keep_every_formula(model, tmp_path):
    model.save(tmp_path / "model.json")
    loaded, unpickled = vgp.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))
    assert loaded.group_constants_ == model.group_constants_
    for choice in range(len(model.front_)):
        intervals = [each.choose(choice).predict_interval(FRAME) for each in (loaded, unpickled)]
        np.testing.assert_array_equal(*intervals)


def test_report_has_a_plot_and_constants_for_each_group(model, tmp_path):
    labels = [f"<b>{subject}" for subject in SUBJECT]
    fit_form(groups=labels).write_report(tmp_path / "a.html", (X, Y), (X, Y), groups=labels)
    page = (tmp_path / "a.html").read_text()
    assert all(
        f"<h3>group &lt;b&gt;{subject}</h3>" in page and f"<td>&lt;b&gt;{subject}</td>" in page for subject in range(8)
    )
    assert "The test scores are for new groups" in page
    model.write_report(tmp_path / "b.html", (FRAME, Y), (FRAME, Y))
    assert "new rows of known groups" in (tmp_path / "b.html").read_text()


def test_inner_constant_varies_and_exact_data_gives_exact_constants():
    rates = np.linspace(0.2, 0.9, 8)
    model = fit_form(y=3 * np.exp(-rates[SUBJECT] * X.t))
    assert list(model.group_stds_) == ["k"]
    np.testing.assert_allclose([model.group_constants_[index]["k"].value for index in range(8)], rates, rtol=1e-9)
    assert model.constants_["a"].value == pytest.approx(3, rel=1e-9)


def test_bounds_hold_in_every_group():
    model = fit_form(form=f"{FORM}; 5 < a < 10; k < 0.36")
    amplitudes = [constants["a"].value for constants in model.group_constants_.values()]
    assert model.constants_["k"].value == 0.36
    np.testing.assert_allclose(amplitudes, AMPLITUDES.clip(5, 10), rtol=0.08)
    assert (min(amplitudes), max(amplitudes)) == (5, 10)


def test_shape_constraints_hold_in_every_group():
    constraints = vgp.Constraints(monotonic={"t": "decreasing"}, output_range=(0, None), domain={"t": (0, 50)})
    model = vgp.SymbolicRegressor(constraints=constraints, generations=3, random_state=0).fit(X, Y, groups=SUBJECT)
    assert model.score(X, Y, groups=SUBJECT) > 0.99
    grid = np.tile(np.linspace(0, 50, 20), 8)[:, None]
    for choice in range(len(model.front_)):
        curves = model.model_.select_formula(choice).predict(grid, convert_labels(np.arange(160) // 20)).reshape(8, 20)
        assert (curves >= 0).all()
        assert (np.diff(curves) <= 0).all()


def test_small_term_is_found_on_disjoint_ranges():
    t = X.t / 4 + 0.6 * SUBJECT + 0.2
    y = AMPLITUDES[SUBJECT] + 2.6 * np.sqrt(t) / (1 + t)
    model = vgp.SymbolicRegressor(generations=10, random_state=0).fit(t.to_frame(), y, groups=SUBJECT)
    assert len(model.group_stds_) == 1
    assert model.expression_.size <= 10
    np.testing.assert_allclose(model.predict(t.to_frame(), SUBJECT), y, rtol=1e-8)


def test_no_constant_varies_between_arbitrary_groups():
    assert fit_form(y=Y / AMPLITUDES[SUBJECT]).group_stds_ == {}


def test_outliers_are_excluded_and_located_in_unsorted_rows():
    frame = FRAME.sample(frac=1, random_state=0).reset_index(drop=True)
    frame.loc[[5, 40], "y"] *= 10
    model = fit_form(frame[["t"]], frame.y, frame.subject, generations=3)
    assert model.outliers_.tolist() == [5, 40]
    np.testing.assert_allclose([model.group_constants_[index]["a"].value for index in range(8)], AMPLITUDES, rtol=0.05)


def test_group_without_weight_is_a_new_group():
    model = fit_form(sample_weight=(SUBJECT != 2) * 1.0)
    assert list(model.group_constants_) == [0, 1, 3, 4, 5, 6, 7]
    assert model.group_constants_[3]["a"].value == pytest.approx(AMPLITUDES[3], rel=0.05)


def test_warm_start_equals_an_uninterrupted_search():
    model = vgp.SymbolicRegressor(generations=1, random_state=0, warm_start=True).fit(X, Y, groups=SUBJECT)
    with pytest.raises(vgp.InputError, match="same data"):
        model.fit(X, Y, groups=SUBJECT[::-1])
    model.set_params(generations=3).fit(X, Y, groups=SUBJECT)
    whole = vgp.SymbolicRegressor(generations=3, random_state=0).fit(X, Y, groups=SUBJECT)
    assert model.group_constants_ == whole.group_constants_


def test_every_back_end_fits_groups(backend):
    model = vgp.SymbolicRegressor(form=FORM, generations=0, backend=backend, random_state=0).fit(X, Y, groups=SUBJECT)
    assert model.score(X, Y, groups=SUBJECT) > 0.99


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("Subject", [1, 1, 2, 2], True),
        ("batch no.", ["a", "a", "b", "b"], True),
        ("patientID", [7.0, 7.0, 9.0, 9.0, np.nan], True),
        ("run", [1, 2, 3, 4], False),
        ("run", [0.5, 0.5, 1.5, 1.5], False),
        ("batch_size", [8, 8, 16, 16], False),
        ("lot", [1, 1, 1, 1], False),
    ],
)
def test_label_column_detection(name, values, expected):
    assert is_group_column(name, values) == expected


def test_label_column_is_a_variable_only_on_request():
    frame = FRAME[["subject", "t"]]
    assert fit_form(frame, groups=False).n_features_in_ == 2
    assert fit_form(frame, groups=None, form="a*subject + b*t").group_constants_ == {}
    assert fit_form(frame.rename(columns={"subject": "tree"}), groups=FRAME.subject.rename("tree")).n_features_in_ == 1
    with pytest.warns(UserWarning, match="Excluded column 'subject'"):
        assert vgp.SymbolicRegressor(form="a*t", loss="mae").fit(frame, Y).n_features_in_ == 1


def test_split_keeps_a_training_row_in_every_group():
    labels = convert_labels([*np.repeat(np.arange(30), 2), 98, 99])
    values = np.random.default_rng(0).random((62, 2))
    train, test = Dataset(values[:, :1], values[:, 1], ("x",), ("y",), groups=labels).split_rows(0.25, 0)
    assert len(test.y) == 15
    assert set(train.groups) == set(labels)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit_form(groups=SUBJECT[:5]), r"groups must have shape \(64,\)"),
        (lambda: fit_form(groups=np.arange(64)), "another label on every row"),
        (lambda: fit_form(groups="tree"), "groups='tree' is not a column of X"),
        (lambda: fit_form(groups=np.where(SUBJECT, SUBJECT, np.nan)), "groups has no label on 8 rows"),
        (lambda: fit_form(FRAME[["subject"]], groups="subject"), "no column other than the labels"),
        (lambda: vgp.SymbolicRegressor(loss="mae").fit(X, Y, groups=SUBJECT), "not loss=mae"),
        (lambda: fit_form(groups=None, form="a*t").predict(X, groups=SUBJECT), "fitted without groups"),
    ],
)
def test_invalid_groups_raise_input_error(call, message):
    with pytest.raises(vgp.InputError, match=message):
        call()


def fit_constrained(x, y, groups, **constraints):
    model = vgp.SymbolicRegressor(constraints=vgp.Constraints(**constraints), generations=2, random_state=0)
    return model.fit(x[:, None], y, groups=groups)


def test_monotonic_constraint_is_tested_on_the_trend_within_the_groups():
    groups, offsets = np.repeat(np.arange(6), 10), np.tile(np.linspace(0, 4, 10), 6)
    x, y = groups + offsets, 10 * groups - offsets + np.random.default_rng(0).normal(0, 0.05, 60)  # pooled, y rises
    assert fit_constrained(x, y, groups, monotonic={"x0": "decreasing"}).score(x[:, None], y, groups=groups) > 0.999
    with pytest.raises(vgp.InputError, match=r"contradict constraints\.monotonic"):
        fit_constrained(x, y, groups, monotonic={"x0": "increasing"})


@pytest.mark.parametrize("constraints", [{"curvature": {"x0": "concave"}}, {"output_range": (None, 0)}])
def test_contradicted_shape_raises_input_error(constraints):
    with pytest.raises(vgp.InputError, match=f"contradict constraints.{next(iter(constraints))}"):
        fit_constrained(X.t.to_numpy(), Y + 5 * SUBJECT, SUBJECT, **constraints)


@pytest.mark.parametrize(("column", "value"), [("y", 1e9), ("t", -999), ("t", 500)])
def test_extreme_value_does_not_bend_the_formula(column, value):
    frame = FRAME.assign(y=AMPLITUDES[SUBJECT] * np.sqrt(X.t) + np.random.default_rng(0).normal(0, 0.1, 64))
    frame.loc[17, column] = value
    model = fit_form(frame[["t"]], frame.y, form="a*t**b")
    assert model.outliers_.tolist() == [17]
    assert model.constants_["b"].value == pytest.approx(0.5, abs=0.01)


def test_extreme_value_that_the_formula_explains_is_kept():
    t = X.t.mask(X.index == 17, 500)
    y = AMPLITUDES[SUBJECT] * np.sqrt(t) * np.random.default_rng(0).normal(1, 0.03, 64)
    assert not len(fit_form(t.to_frame(), y, form="a*t**b").outliers_)


@pytest.mark.parametrize("loss", ["relative", "poisson"])
def test_named_loss_is_minimized_and_reported(loss):
    counts = np.random.default_rng(0).poisson(2000 * np.exp(-0.17 * X.t))
    options = {"form": FORM, "loss": loss, "generations": 2, "random_state": 0}
    grouped = vgp.SymbolicRegressor(**options).fit(X, counts, groups=SUBJECT)
    pooled = vgp.SymbolicRegressor(**options).fit(X, counts)
    assert grouped.losses_[-1] == pytest.approx(pooled.losses_[-1], rel=1e-6)
    for name, constant in pooled.constants_.items():
        assert grouped.constants_[name].value == pytest.approx(constant.value, rel=1e-4)
    np.testing.assert_allclose(grouped.predict_interval(X), pooled.predict_interval(X), rtol=0.1)
    scaled = vgp.SymbolicRegressor(**options).fit(X, counts * (1 + SUBJECT), groups=SUBJECT)
    assert list(scaled.group_stds_) == ["a"]


def test_every_formula_of_the_front_is_fitted_to_the_poisson_loss():
    counts = np.random.default_rng(0).poisson(100 * np.exp(-0.6 * X.t))
    model = vgp.SymbolicRegressor(loss="poisson", generations=2, random_state=0).fit(X, counts, groups=SUBJECT)
    assert model.expression_.size > 1
    assert model.choose(0).predict(X[:1]) == pytest.approx(counts.mean(), rel=0.01)
