"""A formula, as shown, has the error that is listed beside it."""

import html
import re

import numpy as np
import pandas as pd
import pytest

import vgp

TIMES = 1.7e9 + 60 * np.arange(50)
FRAME = pd.DataFrame({"t": TIMES})
Y = 18 + 0.002 * (TIMES - TIMES[0]) + np.random.default_rng(0).normal(0, 0.02, 50)


def compute_rmse(text):
    return np.sqrt(np.mean(np.square(vgp.Expression.parse(text, ["t"])(FRAME) - Y)))


def test_terminal_front_and_constants_reproduce_the_listed_error(run_cli):
    FRAME.assign(y=Y).to_csv("data.csv", index=False)
    run = run_cli("data=data.csv", "form=a + b*t", "test_size=0", "report=false")
    error = re.search(r"^train .* (\S+)$", run.stdout, re.MULTILINE)[1]
    a, b = re.findall(r" = (\S+) \+-", run.stdout)
    assert compute_rmse(f"{a} + {b}*t") == pytest.approx(float(error), rel=0.01)
    assert "choice" not in run.stdout  # a form has no front to choose from
    run = run_cli("data=data.csv", "generations=1", "test_size=0", "report=false")
    error, text = re.search(r"^\* +\d+ +\d+ +(\S+) +(.+)$", run.stdout, re.MULTILINE).groups()
    assert "t" in text
    assert compute_rmse(text) == pytest.approx(float(error), rel=0.01)


def test_notebook_formulas_reproduce_the_listed_error():
    model = vgp.SymbolicRegressor(form="a + b*t", loss="mse").fit(FRAME, Y)
    texts = re.findall("<code>(?:y = )?(.+?)</code>", model._render_formulas())
    assert [compute_rmse(html.unescape(text)) for text in texts] == pytest.approx([model.losses_[0] ** 0.5] * 2)
    assert repr(model.constants_["b"].value) in model.expression_._repr_latex_()
