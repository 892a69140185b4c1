import base64
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from report_helpers import make_report, render_page

from vgp import Expression, InputError
from vgp.reports import Report, Rows
from vgp.tasks.regression import RegressionModel


def test_page_shows_model_metrics_and_data(tmp_path):
    report = make_report(target="yield", source="lab.csv", notes=["Dropped 2 rows."], settings={"seed": 71234})
    page, (X, y, _) = render_page(report, tmp_path), report.test
    rmse = np.sqrt(np.mean((report.model.predict(X) - y) ** 2))
    for text in ("3*a + sin(b)", "lab.csv", "Dropped 2 rows.", "71234", f"RMSE, test{rmse:.4g}", "2 of 3 variables"):
        assert text in page.text
    assert [tag for tag, _ in page.tags].count("figure") == 6
    assert "Effects" not in page.text  # the curves replace them
    assert "Effects" in render_page(make_report("a + b*c"), tmp_path).text


def test_page_references_no_external_resource(tmp_path):
    assert not re.search(r"<script|<link|src=|url\(|@import|https?:", render_page(make_report(), tmp_path).source)


def test_python_download_matches_predict(tmp_path):
    report, module = make_report(), {}
    tags = render_page(report, tmp_path).tags
    (url,) = [attributes["href"] for _, attributes in tags if attributes.get("download") == "formula.py"]
    exec(base64.b64decode(url.partition(",")[2]), module)
    np.testing.assert_array_equal(module["predict"](report.train.X), report.model.predict(report.train.X))


def test_markup_in_text_is_escaped(tmp_path):
    name = '"></title></math></svg><script>{{ 7*7 }} $\\x$ &amp;'
    report = make_report(f"sqrt(`{name}`)", [name], target=f"{name}!", source=name, notes=[name], settings={name: name})
    page = render_page(report, tmp_path)
    assert "<script" not in page.source
    assert f"A formula for {name}!" in page.text


def test_rounding_keeps_digits_that_affect_predictions(tmp_path):
    page = render_page(make_report("2.123456789*(a - 1700000003)", ["a"], offset=1.7e9), tmp_path)
    assert re.search(r"<mn>1700000003</mn>|<mn>1\.700000003</mn>", page.source)
    assert "<mn>2.123</mn>" in render_page(make_report("2.123456789*a"), tmp_path).source


def test_term_wider_than_a_line_is_abbreviated(tmp_path):
    long_sum = " + ".join(f"{n}.25*sin({n}*a)" for n in range(1, 9))
    assert "<i>where</i>" in render_page(make_report(f"b*({long_sum})"), tmp_path).source
    assert "<i>where</i>" not in render_page(make_report(long_sum), tmp_path).source


@pytest.mark.parametrize("text", ["4", "0", "1e300*a", "1e-300*a", "exp(40*a)", "log(a - 3)", "1/(a - a)", "plog(a)"])
@pytest.mark.parametrize("row_count", [1, 50])
def test_svg_paths_are_valid_for_degenerate_formulas(text, row_count, tmp_path):
    report = make_report("a", row_count=row_count, noise=0)
    formula = Expression.parse(text, ["a", "b", "c"])
    y = np.nan_to_num(formula(report.train.X), posinf=1)
    model = RegressionModel((formula,), "mae", (0.0,), (0.0,), 0)
    page = render_page(Report(model, Rows(report.train.X, y), report.test), tmp_path)
    paths = [attributes["d"] for tag, attributes in page.tags if tag == "path"]
    assert paths
    assert all(re.fullmatch(r"[-MLhv\d ]*", path) for path in paths)


@pytest.mark.parametrize(("row_count", "column_count"), [(100_000, 3), (300, 1000)])
def test_page_size_is_bounded_for_large_data(row_count, column_count, tmp_path):
    report = make_report("x0*x2", [f"x{column}" for column in range(column_count)], row_count)
    assert len(render_page(report, tmp_path).source) < 200_000


def test_mismatched_row_counts_raise_input_error():
    report = make_report()
    with pytest.raises(InputError, match=r"y must have shape \(200,\)"):
        replace(report, train=Rows(report.train.X, report.train.y[1:]))


def test_import_loads_no_slow_dependency():
    script = "import sys, vgp.reports; assert not {'matplotlib', 'sympy', 'polars', 'sklearn'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
