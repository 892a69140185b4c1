"""Every interface states how it parsed each unit."""

import html

import numpy as np
import pandas as pd
import pytest

import vgp
from vgp.search.prior.units import UnitSpace

X = pd.DataFrame(np.random.default_rng(0).uniform(1, 3, (40, 2)), columns=["T", "acidity"])
Y = 1.8 * X["T"] + 32
UNITS = vgp.Units({"T": "C", "acidity": "pH"}, target="F")
EXPECTED_NOTES = [
    "Read the unit 'C' of 'T' as coulomb (1 A*s).",
    "Read the unit 'pH' of 'acidity' as picohenry (1e-12 kg*m^2/A^2/s^2).",
    "Read the unit 'F' of the target as farad (1 A^2*s^4/kg/m^2).",
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ms", "millisecond (0.001 s)"),
        ("ton", "ton (907.185 kg)"),
        ("J/C", "joule/coulomb (1 kg*m^2/A/s^3)"),
        ("m/s^2", "meter/second^2"),
        ("°C", "degree_Celsius"),
        ("%", "percent (0.01)"),
        ("1", "dimensionless"),
    ],
)
def test_note_gives_full_name_and_si_value(text, expected):
    space = UnitSpace(vgp.Units([text, text], text), ["a", "b"])
    assert space.describe_units() == [f"Read the unit {text!r} of 'a', 'b' and the target as {expected}."]


def test_estimator_stores_notes_without_printing(tmp_path, capsys):
    model = vgp.SymbolicRegressor(units=UNITS, form="a*T + b").fit(X, Y)
    assert capsys.readouterr() == ("", "")
    assert model.set_params(units=None).unit_notes_ == EXPECTED_NOTES
    model.save(tmp_path / "model.json")
    assert vgp.load(tmp_path / "model.json").unit_notes_ == EXPECTED_NOTES
    model.write_report(tmp_path / "report.html", train=(X, Y))
    page = html.unescape((tmp_path / "report.html").read_text("utf-8"))
    assert all(note in page for note in EXPECTED_NOTES)
    assert model.fit(X, Y).unit_notes_ == []


def test_verbose_fit_prints_notes(capsys):
    vgp.SymbolicRegressor(units=UNITS, form="a*T + b", verbose=True).fit(X, Y)
    assert capsys.readouterr().err.splitlines()[:3] == EXPECTED_NOTES


@pytest.mark.parametrize("options", [{}, {"form": "a*T"}, {"guesses": ["2*T"]}])
def test_inconsistency_error_includes_notes(options):
    units = vgp.Units({"T": "C", "acidity": "1"}, target="K", strict=True)
    with pytest.raises(vgp.InputError, match="'C' of 'T' as coulomb"):
        vgp.SymbolicRegressor(units=units, **options).fit(X, Y)
