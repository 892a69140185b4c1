"""The ranking of alternatives, and the catalogue of model families."""

import numpy as np
import pandas as pd
import pytest
import scipy
from command_line import read_result

import vgp
from vgp import InputError
from vgp.expressions.postfix import find_used_columns
from vgp.tasks.alternatives.catalogue import build_batch, fit_families, load_catalogue
from vgp.tasks.settings import Settings

DOSES = np.geomspace(0.1, 20, 20)[:, None]


def add_noise(y, level=0.02):
    return y + level * y.std() * np.random.default_rng(1).normal(size=len(y))


RATES = add_noise(200 * DOSES[:, 0] / (1.5 + DOSES[:, 0]))


def fit_model(X=DOSES, y=RATES, generations=2, **options):
    return vgp.SymbolicRegressor(generations=generations, random_state=0, **options).fit(X, y)


def get_names(model):
    return [alternative.name for alternative in model.alternatives_]


def test_batch_fits_every_standard_family_to_its_own_curve():
    X = np.column_stack((np.linspace(0.3, 8, 40), np.random.default_rng(0).uniform(0.5, 5, 40)))
    for family in load_catalogue(True):
        template = family.template
        constants = np.clip(np.resize([2.0, 0.6, 1.7, 2.9], len(template.constant_names)), *0.8 * template.bounds)
        y = template.compute_values(constants[None], X)[0]
        columns = find_used_columns(template.nodes)
        problem = Settings(seed=0).problem(X, y)
        start = fit_families(problem, [family.assign_columns(columns, problem.names)])[0]
        loss = build_batch(X, problem.objective, [template]).fit_constants(start, 40, 1e-9)[1].item()
        assert loss < 1e-8 * y.var(), family.name


def test_family_has_the_constants_and_errors_of_curve_fit(backend):
    model = fit_model(backend=backend, generations=1, loss="mse")
    best = model.alternatives_[0]
    values, covariance = scipy.optimize.curve_fit(lambda x, V, K: V * x / (K + x), DOSES[:, 0], RATES, [200, 1.5])
    assert (best.name, list(best.constants), best.expression) == ("Michaelis-Menten", ["Vmax", "Km"], model.expression_)
    np.testing.assert_allclose([each.value for each in best.estimates], values, rtol=1e-4)
    np.testing.assert_allclose([each.error for each in best.estimates], np.sqrt(np.diag(covariance)), rtol=1e-3)


def test_weights_follow_the_scores_and_the_front_stays_ordered():
    model = fit_model(generations=8)
    weights, scores = np.transpose([(each.weight, each.score) for each in model.alternatives_])
    np.testing.assert_allclose(weights, scipy.special.softmax(-np.sort(scores)))
    assert len(set(get_names(model)) - {None}) == len([name for name in get_names(model) if name]) > 1
    assert (np.diff(model.losses_) < 0).all()
    assert (np.diff([formula.size for formula in model.front_]) > 0).all()
    refitted = fit_model(form=model.alternatives_[1].form)
    np.testing.assert_allclose(refitted.predict(DOSES), model.alternatives_[1].expression(DOSES), rtol=1e-2)
    assert [each.expression for each in refitted.alternatives_] == [refitted.expression_]


def test_exact_formula_keeps_its_constants_and_gains_a_name():
    model = fit_model(y=4 * DOSES[:, 0] / (DOSES[:, 0] + 1.5), generations=None)
    assert (str(model.expression_), get_names(model)[0]) == ("4*x0/(x0 + 1.5)", "Michaelis-Menten")


def test_special_case_is_not_replaced_by_its_family():
    model = fit_model(y=add_noise(3.3 * np.sqrt(DOSES[:, 0])), generations=8)
    assert (model.expression_.size, get_names(model)[0]) == (4, "power law")


def test_family_of_two_inputs_is_found_in_either_column_order():
    X = pd.DataFrame({"inhibitor [mM]": np.tile([0, 1, 3, 9], 5), "s": DOSES[:, 0]})
    best = fit_model(X, add_noise(100 * X.s / (1 + X.iloc[:, 0] / 2 + X.s))).alternatives_[0]
    assert best.name == "competitive inhibition"
    assert best.form.startswith("Vmax*s/(Km*(1 + `inhibitor [mM]`/Ki) + s)")


@pytest.mark.parametrize("algorithm", ["terms", "gp"])
def test_every_guess_is_listed(algorithm):
    guesses = ["V*x0/(K + x0)", "7*x0", "a*exp(-x0) + 3"]
    model = fit_model(algorithm=algorithm, guesses=guesses, constraints=vgp.Constraints(monotonic={"x0": "increasing"}))
    listed = {each.form: each for each in model.alternatives_ if each.is_guess}
    assert list(listed) == guesses
    assert listed[guesses[0]].score == 0 < 10 < listed[guesses[1]].score < listed[guesses[2]].score == np.inf
    assert listed[guesses[0]].name == ("Michaelis-Menten" if algorithm == "terms" else None)


@pytest.mark.parametrize(
    "options",
    [
        {"catalogue": False},
        {"operators": ["+", "*", "log"]},
        {"max_size": 6},
        {"constraints": vgp.Constraints(output_range=(None, 190), domain={"x0": (1, 1000)})},
        {"units": vgp.Units({"x0": "s"}, "s", strict=True)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_family_is_excluded_by_the_settings(options):
    assert "Michaelis-Menten" not in get_names(fit_model(**options))


def test_outlier_and_extreme_scale_do_not_hide_the_family():
    model = fit_model(y=1e200 * np.where(np.arange(20) == 7, 900, RATES), generations=10)
    assert get_names(model)[0] == "Michaelis-Menten"
    np.testing.assert_allclose(
        model.alternatives_[0].expression(DOSES), 2e202 * DOSES[:, 0] / (1.5 + DOSES[:, 0]), rtol=0.02
    )


def test_file_adds_and_removes_families(tmp_path):
    path = tmp_path / "families.toml"
    path.write_text('[Langevin]\nform = "M*(1/tanh(k*x) - 1/(k*x))"\n[Hill]\nform = "a*x"\nprior = 0\n')
    model = fit_model(y=add_noise(9 * (1 / np.tanh(DOSES[:, 0]) - 1 / DOSES[:, 0]), 0.005), catalogue=path)
    assert get_names(model)[0] == "Langevin"
    assert "Hill" not in get_names(model)
    model.save(tmp_path / "model.json")
    path.unlink()
    assert vgp.load(tmp_path / "model.json").alternatives_ == model.alternatives_


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read the catalogue"),
        ("[broken", "Cannot read the catalogue"),
        ('mine = "a*x"', "'mine' in .* must be a table"),
        ('[mine]\nform = "a*z"', "must have x and a constant"),
        ('[mine]\nform = "x**a"\nstarts = { a = "power" }', "starts must map"),
        ('[mine]\nform = "x**a"\nprior = -1', "prior must be"),
    ],
)
def test_invalid_file_is_rejected(tmp_path, content, message):
    if content:
        (tmp_path / "families.toml").write_text(content)
    with pytest.raises(InputError, match=message):
        fit_model(catalogue=tmp_path / "families.toml")


def test_command_line_lists_the_alternatives(run_cli, tmp_path):
    pd.DataFrame({"dose": DOSES[:, 0], "rate": RATES}).to_csv(tmp_path / "data.csv", index=False)
    arguments = "data=data.csv", "generations=2", "test_size=0"
    run = run_cli(*arguments, "guesses=[k*dose]", "hydra.run.dir=run")
    records, page = read_result(tmp_path / "run")["alternatives"], (tmp_path / "run/report.html").read_text()
    assert "The first is Vmax*dose/(Km + dose) with Vmax = " in run.stdout
    assert (records[0]["name"], records[-1]["form"]) == ("Michaelis-Menten", "k*dose")
    assert records[0]["constants"]["Km"]["value"] == pytest.approx(1.5, rel=0.05)
    assert "Beyond the data in dose" in page
    assert "Michaelis-Menten" not in run_cli(*arguments, "catalogue=false", "report=false", "hydra.run.dir=off").stdout


@pytest.mark.parametrize("seed", range(3))
def test_peak_through_one_row_is_not_listed(seed):
    x, y = np.linspace(0, 10, 20)[:, None], np.random.default_rng(seed).normal(5, 0.2, 20)
    y[7] += 3
    model = vgp.SymbolicRegressor(loss="mse", generations=1, random_state=0).fit(x, y)
    assert not any("peak" in each.label for each in model.alternatives_)
