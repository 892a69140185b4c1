import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from report_helpers import make_report

from vgp import InputError, reports


def get_line_data(plot_function, report, label):
    (line,) = [line for line in plot_function(report, Figure().add_subplot()).lines if line.get_label() == label]
    return line.get_data()


def test_plots_contain_report_data():
    report = make_report()
    predictions, y = report.model.predict(report.test.X), report.test.y
    np.testing.assert_array_equal(get_line_data(reports.plot_predictions, report, "test"), [y, predictions])
    np.testing.assert_array_equal(get_line_data(reports.plot_residuals, report, "test"), [predictions, y - predictions])
    chosen_point = [[6], [report.model.losses[1] ** 0.5]]
    np.testing.assert_allclose(get_line_data(reports.plot_front, report, "chosen"), chosen_point)
    assert reports.plot_convergence(report, Figure().add_subplot()).lines[0].get_xdata()[1] == 0.5


def test_size_axis_has_integer_ticks():
    ticks = reports.plot_front(make_report("a + b"), Figure().add_subplot()).get_xticks()
    np.testing.assert_array_equal(ticks, ticks.round())


def test_label_is_not_parsed_as_mathtext():
    name = "$\\x$"
    ax = reports.plot_effect(make_report(f"sqrt(`{name}`)", [name]), name, Figure().add_subplot())
    FigureCanvasAgg(ax.figure).draw()
    assert ax.get_xlabel() == name


def test_effect_of_unused_variable_raises_input_error():
    with pytest.raises(InputError, match="does not use 'c'"):
        reports.plot_effect(make_report(), "c")
