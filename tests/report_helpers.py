"""Reports of a known formula, and a parser for the pages that are written from them."""

from html.parser import HTMLParser

import numpy as np

from vgp import Expression
from vgp.reports import Report, Rows, write_report
from vgp.tasks.regression import RegressionModel


def make_report(text="3*a + sin(b)", names=("a", "b", "c"), row_count=200, noise=0.1, offset=0.0, **fields):
    """Return a report with `row_count` rows in each split, whose front is the mean of y and the formula `text`."""
    rng, formula = np.random.default_rng(0), Expression.parse(text, names)
    X = offset + rng.uniform(1, 5, (2 * row_count, len(names)))
    y = formula(X) + noise * rng.normal(size=len(X))
    train, test = Rows(X[:row_count], y[:row_count]), Rows(X[row_count:], y[row_count:])
    front = (Expression((float(y.mean()),), formula.names), formula)
    with np.errstate(all="ignore"):
        losses = tuple(float(np.mean((member(train.X) - train.y) ** 2)) for member in front)
    history = [(0, 0.1, losses[0]), (4, 0.5, losses[1])]
    return Report(RegressionModel(front, "mse", losses, (1.0, 0.0), 1), train, test, history=history, **fields)


class ParsedPage(HTMLParser):
    """The source, start tags and text of an HTML file."""

    def __init__(self, path):
        super().__init__()
        self.source, self.tags, self.text = path.read_text(encoding="utf-8"), [], ""
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def render_page(report, directory):
    write_report(directory / "report.html", report)
    return ParsedPage(directory / "report.html")
