"""A self-contained HTML page, made of sections of blocks and independent of any task."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from vgp.arrays import Floats
from vgp.expressions import Expression
from vgp.expressions.exports.markup import MATHML
from vgp.expressions.exports.typesetting import typeset_formula
from vgp.reports import svg
from vgp.reports.plot import PALETTE, Plot
from vgp.storage.files import write_text

_LINE_WIDTH = 84  # in characters of a formula


@dataclass(frozen=True)
class Equation:
    """The typeset equation ``name = formula``, with constants rounded to `digits` significant digits."""

    name: str
    formula: Expression
    digits: int = 4

    def render_lines(self) -> list[list[str]]:
        """Return the MathML of the equation and of each abbreviation in it, split where a line may wrap."""
        terms, abbreviations = typeset_formula(self.formula.nodes, self.formula.names, MATHML, self.digits, _LINE_WIDTH)
        sides = [(MATHML.render_name(self.name), terms), *abbreviations.items()]
        return [[left + MATHML.render_symbol("="), *right] for left, right in sides]


class Metric(NamedTuple):
    """A formatted `value`, with a `label` above it and a `remark` below."""

    label: str
    value: str
    remark: str = ""


@dataclass(frozen=True)
class Metrics:
    """A row of `metrics` in large type."""

    metrics: Sequence[Metric]


@dataclass(frozen=True)
class Plots:
    """A grid of `plots`, with more of them in each row if `small` is true."""

    plots: Sequence[Plot]
    small: bool = False


@dataclass(frozen=True, eq=False)
class Histogram:
    """A table cell that shows the distribution of `values`."""

    values: Floats

    def build_path(self) -> str:
        """Return the SVG path data of 24 bars in a view box of 96 by 20."""
        shifted = self.values / 2 - self.values.min() / 2  # halved, so that the difference cannot overflow
        counts = np.histogram(shifted / (shifted.max() or 1), 24, (0, 1))[0]
        heights = np.ceil(20 * counts / counts.max())
        return "".join(f"M{4 * index + 2} 20v-{height:g}" for index, height in enumerate(heights))


@dataclass(frozen=True)
class Table:
    """A table whose first column is aligned left, for names, and whose others are aligned right, for numbers."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str | Histogram]]
    caption: str = ""


class FormulaRow(NamedTuple):
    """A row of a `FormulaTable`, highlighted if `is_chosen`."""

    cells: Sequence[str]
    equation: Equation
    is_chosen: bool


@dataclass(frozen=True)
class FormulaTable:
    """A table of formulas, in which a row expands to show the typeset and the exact form."""

    headings: Sequence[str]
    rows: Sequence[FormulaRow]
    caption: str = ""


@dataclass(frozen=True)
class Notes:
    """A bulleted list of `notes`."""

    notes: Sequence[str]


@dataclass(frozen=True)
class Properties:
    """A grid of `values`, each below its name."""

    values: Mapping[str, object]


@dataclass(frozen=True)
class Listing:
    """Collapsible source `text`, with a download link if it has a `file_name`."""

    title: str
    text: str
    file_name: str = ""
    is_expanded: bool = False

    def build_data_url(self) -> str:
        """Return the text as a ``data:`` URL."""
        return "data:text/plain;charset=utf-8;base64," + base64.b64encode(self.text.encode(errors="replace")).decode()


# Each block is rendered by the macro with its class name in templates/blocks.html.
type Block = Equation | Metrics | Plots | Table | FormulaTable | Notes | Properties | Listing


@dataclass(frozen=True)
class Section:
    """A titled part of a page.

    Parameters
    ----------
    title : str
        The heading, which the navigation bar also shows.
    blocks : sequence of Block
        The contents, from top to bottom.
    introduction : str
        A paragraph below the heading.
    """

    title: str
    blocks: Sequence[Block]
    introduction: str = ""


def write_page(path: str | PathLike[str], title: str, metadata: Sequence[str], sections: Sequence[Section]) -> None:
    """Write an HTML page atomically.

    Parameters
    ----------
    path : path-like
        The output file.
    title : str
        The main heading.
    metadata : sequence of str
        The items of the subtitle. Empty ones are omitted.
    sections : sequence of Section
        The contents. The first section is shown without its title.

    Raises
    ------
    InputError
        If `path` cannot be written.
    """
    subtitle = " \N{MIDDLE DOT} ".join(filter(None, metadata))
    with np.errstate(all="ignore"):
        html = _load_template().render(title=title, subtitle=subtitle, sections=sections, svg=svg, palette=PALETTE)
    write_text(Path(path), html)


@cache
def _load_template() -> Template:
    loader = PackageLoader("vgp.reports")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template("page.html")
