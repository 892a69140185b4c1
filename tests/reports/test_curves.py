"""The opening plots of a regression report, and what the report leaves out."""

from dataclasses import replace

import numpy as np
from report_helpers import make_report, render_page

import vgp
from vgp.reports import Report, Rows
from vgp.reports.curves import build_curve_sections
from vgp.reports.regression_plots import build_convergence_plot


def build_plots(report):
    (section,) = build_curve_sections(report, Rows(report.train.X[:0], report.train.y[:0]))
    return section.blocks[0].plots


def test_curve_and_band_are_those_of_the_estimator():
    x = np.linspace(1, 5, 30)[:, None]
    y = 2 / x[:, 0] + np.random.default_rng(0).normal(0, 0.02, 30)
    model = vgp.SymbolicRegressor(form="a/x0").fit(x, y)
    model.predict_interval(x)  # the estimator computes the uncertainty on first use
    (plot,) = build_plots(Report(model.model_, Rows(x, y)))
    band, points, curve = plot.series
    np.testing.assert_allclose(points.y, y)
    np.testing.assert_allclose(curve.y, model.predict(curve.x[:, None]))
    low, high = model.predict_interval(curve.x[:, None], 0.95)
    np.testing.assert_allclose(band.y, np.clip([*low, *high[::-1]], *plot.y.limits))


def test_points_of_two_inputs_keep_their_residuals():
    report = make_report("a*b**2", noise=0.0)
    plots = build_plots(report)
    assert len(plots) == 2
    for plot in plots:
        slices = list(zip(plot.series[::2], plot.series[1::2], strict=True))
        assert [len(points.x) for points, _ in slices] == [67, 66, 67]
        for points, curve in slices:
            np.testing.assert_allclose(points.y, np.interp(points.x, curve.x, curve.y), 1e-3)


def test_each_group_has_its_own_curve(tmp_path):
    groups, x = np.repeat(np.arange(4), 6), np.tile(np.arange(1.0, 7), 4)[:, None]
    y = (1 + groups) * x[:, 0] + np.random.default_rng(0).normal(0, 0.05, 24)
    model = vgp.SymbolicRegressor(form="a*x0").fit(x, y, groups=groups)
    model.write_report(tmp_path / "report.html", train=(x, y), groups=groups)
    assert (tmp_path / "report.html").read_text("utf-8").count('class="band blue"') == 4


def test_convergence_ends_at_the_best_of_the_front():
    report = make_report()
    best_loss = report.model.losses[-1]
    for last_loss in (0.5 * best_loss, 2 * best_loss):
        plot = build_convergence_plot(replace(report, history=[(0, 0.1, 9.0), (3, 0.2, last_loss)]))
        assert plot.series[0].y[-1] == min(plot.series[0].y) == np.sqrt(best_loss)


def test_front_of_one_has_no_search_section(tmp_path):
    report = make_report()
    model = replace(report.model, front=report.model.front[1:], losses=report.model.losses[1:], chosen=0)
    assert "Size against error" in render_page(report, tmp_path).text
    assert "Size against error" not in render_page(replace(report, model=model), tmp_path).text
