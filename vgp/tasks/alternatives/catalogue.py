"""The catalogue of model families: its file format, and the batched fit of its families."""

import math
import re
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vgp.arrays import Floats
from vgp.errors import InputError, require
from vgp.evaluation import Objective
from vgp.evaluation.backends import build_sample_evaluator
from vgp.evaluation.numpy_backend import NumpyBackend
from vgp.expressions.postfix import find_used_columns, renumber_variables
from vgp.expressions.syntax import quote_name
from vgp.expressions.templates import FormulaTemplate
from vgp.optimization.template_batch import TemplateBatch
from vgp.optimization.template_coordinates import find_linear_constants
from vgp.search import Problem
from vgp.search.form_search import build_mse_surrogate
from vgp.search.form_starts import move_within_bounds
from vgp.search.sampling import subsample_problem

_INPUT_NAMES = "x", "z"
_START_COUNTS = 1, 8, 40, 100  # by the number of nonlinear constants
_SCREENING_ROWS, _SURVIVING_STARTS = 60, 4
COARSE_ROWS, _COARSE_ITERATIONS = 200, 8
# Each kind maps uniform numbers `u` in (0, 1), and the values of a column, to starting values.
_START_KINDS: dict[str, Callable[[Floats, Floats], Floats]] = {
    "location": lambda u, x: np.quantile(x, u),
    "scale": lambda u, x: np.quantile(np.abs(x), u) * 10 ** (2 * u - 1),
    "width": lambda u, x: np.ptp(x) * 50**-u,
    "rate": lambda u, x: 0.5 * 80**u / np.ptp(x),
    "frequency": lambda u, x: math.tau * 0.7 * 12**u / np.ptp(x),
    "angle": lambda u, x: math.tau * (u - 0.5),
    "number": lambda u, x: 0.3 * 15**u,
}


class Family(NamedTuple):
    """A named formula whose constants are to be fitted."""

    name: str | None
    form: str
    template: FormulaTemplate
    starts: tuple[tuple[str | None, int], ...] = ()  # the kind and the column of each constant's starting values
    prior: float = 1.0

    def assign_columns(self, columns: Sequence[int], names: Sequence[str]) -> Family:
        """Return this family of the catalogue as a formula in `columns` of a table with these `names`."""
        quoted = {name: quote_name(names[column]) for name, column in zip(_INPUT_NAMES, columns, strict=False)}
        return self._replace(
            form=re.sub(r"\w+", lambda match: quoted.get(match[0], match[0]), self.form),
            template=replace(self.template, nodes=renumber_variables(self.template.nodes, columns)),
            starts=tuple((kind, columns[index]) for kind, index in self.starts),
        )


def load_catalogue(option: bool | str | PathLike[str] | None) -> list[Family]:
    """Return the families for a value of the `catalogue` setting. A file adds to the standard ones, or replaces some.

    Raises
    ------
    InputError
        If the file cannot be read, or is not a valid catalogue.
    """
    if option is None or str(option).lower() in ("true", "false"):  # the command line passes text
        return [] if str(option).lower() == "false" else list(_read_standard_families().values())
    require(isinstance(option, str | PathLike), f"catalogue must be True, False or a file name, not {option!r}.")
    return list((_read_standard_families() | _read_families(Path(str(option)).expanduser())).values())


@np.errstate(all="ignore")
def fit_families(problem: Problem, families: Sequence[Family]) -> tuple[Floats, Floats]:
    """Fit `families` roughly, on `COARSE_ROWS` rows. Return their padded constants and their mean losses there."""
    rng, sample = np.random.default_rng(problem.seed), subsample_problem(problem, COARSE_ROWS)
    groups = [
        _draw_starts(rng, family, np.asarray(sample.X, np.float64), sample.objective.target) for family in families
    ]
    width, templates = max(group.shape[1] for group in groups), [family.template for family in families]
    constants = np.vstack([np.pad(group, ((0, 0), (0, width - group.shape[1]))) for group in groups])
    indices = np.repeat(np.arange(len(families)), list(map(len, groups)))
    stages = (subsample_problem(problem, _SCREENING_ROWS), 0, _SURVIVING_STARTS), (sample, _COARSE_ITERATIONS, 1)
    for rows, iterations, survivor_count in stages:
        batch = build_batch(rows.X, build_mse_surrogate(rows.objective), templates, indices)
        constants, losses = batch.fit_constants(constants, iterations, 1e-4)
        order = np.lexsort((losses, indices))
        kept = order[np.arange(len(order)) - np.searchsorted(indices, indices) < survivor_count]
        constants, indices = constants[kept], indices[kept]
    return build_batch(sample.X, sample.objective, templates).fit_constants(constants, 0, 0.0)


def build_batch(
    X: Floats, objective: Objective, templates: Sequence[FormulaTemplate], indices: Any = None
) -> TemplateBatch:
    """Return a batch on the NumPy back end, by default with one copy of each of `templates`."""
    indices = np.arange(len(templates)) if indices is None else indices
    return TemplateBatch(build_sample_evaluator(NumpyBackend(), X, None), objective, templates, indices)


def _draw_starts(rng: np.random.Generator, family: Family, X: Floats, y: Floats) -> Floats:
    """Draw a Latin hypercube of starts, the first with the given values. A constant without a kind takes any."""
    template, is_linear = family.template, find_linear_constants(family.template)
    kinds = [kind for (kind, _), is_solved in zip(family.starts, is_linear, strict=True) if not is_solved]
    count = _START_COUNTS[-1 if None in kinds else min(len(kinds), len(_START_COUNTS) - 1)]
    starts = np.ones((count, len(is_linear)))
    for index in np.flatnonzero(~is_linear):
        (kind, column), fractions = family.starts[index], (rng.permutation(count) + 0.5) / count
        draws = [_START_KINDS[name](fractions, X[:, column]) for name in ([kind] if kind else _START_KINDS)]
        starts[:, index] = np.choose(rng.integers(len(draws), size=count), draws)
        if kind in (None, "rate", "number"):
            starts[1::3, index] *= -1
        if kind == "location":  # a narrow peak is where the target is most extreme
            starts[::4, index] = X[np.abs(y - np.median(y)).argmax(), column]
    starts[0] = np.where(np.isnan(template.initial_values), starts[0], template.initial_values)
    return move_within_bounds(rng, template, np.nan_to_num(starts))


@cache
def _read_standard_families() -> dict[str, Family]:
    return _read_families(Path(__file__).with_suffix(".toml"))


def _read_families(path: Path) -> dict[str, Family]:
    try:
        entries = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the catalogue {path}: {error}") from None
    families = {}
    for name, entry in entries.items():
        try:
            families[name] = _parse_family(name, entry)
        except InputError as error:
            raise InputError(f"The family {name!r} in {path} is invalid. {error}") from None
    return families


def _parse_family(name: str, entry: Any) -> Family:
    is_valid = isinstance(entry, dict) and {"form"} <= entry.keys() <= {"form", "starts", "prior"}
    require(is_valid, "It must be a table with the key form, and optionally starts and prior.")
    template, prior = FormulaTemplate.parse(entry["form"], _INPUT_NAMES), entry.get("prior", 1)
    require(0 in find_used_columns(template.nodes) and template.constant_names, "Its form must have x and a constant.")
    require(isinstance(prior, int | float) and 0 <= prior < math.inf, f"prior must be a number from 0, not {prior!r}.")
    kinds, columns = entry.get("starts", {}), find_used_columns(template.nodes)
    choices = {kind + " of z" * column: (kind, column) for column in columns for kind in _START_KINDS}
    is_valid = isinstance(kinds, dict) and kinds.keys() <= {*template.constant_names}
    message = f"starts must map constants of the form to one of {', '.join(choices)}, not {kinds!r}."
    require(is_valid and all(str(kind) in choices for kind in kinds.values()), message)
    starts = tuple(choices.get(kinds.get(constant), (None, 0)) for constant in template.constant_names)
    return Family(name, entry["form"], template, starts, prior)
