"""The options that every task shares, and the search problem that they define on a table.

Each shared option is declared here and nowhere else: the estimators inherit their constructor parameters from these
classes, and the command line derives its keys from `Settings`.
"""

import secrets
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any

import numpy as np

from vgp.errors import InputError, require, require_range
from vgp.evaluation import Backend, Objective, get_backend
from vgp.evaluation.backend import to_host
from vgp.evaluation.context import ExecutionContext
from vgp.expressions import Expression, Store
from vgp.expressions.postfix import Tree
from vgp.expressions.templates import FormulaTemplate
from vgp.expressions.validation import to_real_array, validate_names
from vgp.operators import Loss, Operator, get_loss, get_operator
from vgp.search import Algorithm, Problem, Terms, get_algorithm
from vgp.search.clipped_search import add_clipping
from vgp.search.deadline import Deadline
from vgp.search.dimensional_search import DimensionalSearch
from vgp.search.form_search import FINAL_SAMPLE_ROWS, FormSearch
from vgp.search.prior.constraints import ConstraintChecker, Constraints
from vgp.search.prior.dimensional_analysis import make_consistent
from vgp.search.prior.dimensionless_groups import spans_target_dimensions
from vgp.search.prior.units import Units, UnitSpace, get_unit_registry
from vgp.search.workers import WorkerPool

MAX_ROWS, MAX_COLUMNS, MAX_GUESSES = 100_000_000, 10_000, 1000
MIN_TARGET_MAGNITUDE, MAX_TARGET_MAGNITUDE = 1e-140, 1e140  # beyond these, squared errors underflow or overflow
_GENERIC_CONSTANT = 1.2345  # replaces a constant that has no initial value, when units are checked


@dataclass(eq=False, repr=False)
class SearchOptions:
    """The options of every task. None selects the algorithm's default."""

    algorithm: str | Algorithm[Any] = "terms"
    _: KW_ONLY
    operators: Sequence[str | Operator] | None = None
    loss: str | Loss | None = None
    max_size: int | None = None
    generations: int | None = None
    time_limit: float | None = None
    choice: int | str | None = None
    backend: str | Backend = "numpy"
    dtype: Any = "float64"
    n_jobs: int | None = 1


@dataclass(eq=False, repr=False, kw_only=True)
class PriorOptions:
    """Prior knowledge about the formula. Regression takes all of it, and dynamics all but `units`."""

    constraints: Constraints | None = None
    units: Units | None = None
    guesses: Sequence[str | Expression] | None = None
    form: str | None = None
    catalogue: bool | str | None = None


REGRESSION_ONLY_SETTINGS = tuple(option.name for option in fields(PriorOptions))
RESUME_OVERRIDABLE_SETTINGS = ("generations", "time_limit", "choice", "n_jobs")  # a continued search may change these


@dataclass(kw_only=True)
class Settings(PriorOptions, SearchOptions):
    """The validated options of one fit.

    Parameters
    ----------
    algorithm : str or Algorithm, default="terms"
        "terms", "gp" or "gpa_es", or an object with options such as ``vgp.GP(population=1000)``.
    operators : sequence of str or Operator, optional
        The operators that a formula may use, by name or symbol. By default the algorithm's own set.
    loss : str or Loss, optional
        "mse", "mae", "huber", "quantile(0.9)", "relative", "poisson", or a loss from `vgp.loss`. By default, "terms"
        and `form` infer the error model, and the other algorithms use their own loss.
    max_size : int, optional
        The maximum number of nodes in a formula, with every coefficient and sign counted.
    generations : int, optional
        The number of generations of each search. With this budget alone, one seed always gives one result.
    time_limit : float, optional
        The time limit, in seconds. Given alone, it replaces the default number of generations.
    choice : int or {"balanced", "best", "knee"}, optional
        The formula to select from the front, by index or by rule. By default the algorithm's own rule.
    backend : {"numpy", "numba", "cupy", "auto"}, default="numpy"
        The back end that evaluates formulas during the search.
    dtype : {"float64", "float32"}, default="float64"
        The precision of the search. The front is always scored in float64.
    n_jobs : int, default=1
        The number of cores, or -1 for all. Under a budget of generations, it does not change the result.
    constraints : Constraints, optional
        Limits on the structure and the shape of a formula.
    units : Units, optional
        The physical units of the columns and the target. Formulas are then dimensionally consistent.
    guesses : sequence of str or Expression, optional
        Formulas that seed the search. A name that is not a column is a constant to fit.
    form : str, optional
        A formula such as ``"a*exp(-b*t) + c"``. Only its constants are fitted, and there is no search for a structure.
    catalogue : bool or str, optional
        Whether standard model families compete with the formulas of "terms" on one or two columns, which by default
        they do. The name of a TOML file adds its families.
    seed : int, optional
        The seed of the search. By default it is drawn from the operating system.

    Raises
    ------
    InputError
        If an option is out of range, or `form` is combined with `guesses` or `constraints`.
    """

    seed: int = field(default_factory=lambda: secrets.randbits(32))

    def __post_init__(self) -> None:
        require_range(self, 1, 1 << 20, "max_size", allow_none=True)
        require_range(self, 0, 10**9, "generations", allow_none=True)
        require_range(self, 0.0, 1e9, "time_limit", allow_none=True)
        require_range(self, 0, 1 << 64, "seed")
        require(not isinstance(self.operators, str), f"operators must be a list, not the string {self.operators!r}.")
        require(self.operators is None or len(self.operators), "operators is empty.")
        require(isinstance(self.guesses, list | tuple | None), f"guesses must be a list, not {self.guesses!r}.")
        require(len(self.guesses or ()) <= MAX_GUESSES, f"guesses can hold up to {MAX_GUESSES:,} formulas.")
        require(
            self.form is None or not (self.guesses or self.constraints),
            "form cannot be combined with guesses or constraints: it fixes the formula, so there is no search. "
            "Bound its constants instead, as in 'a*x + b; a > 0'.",
        )
        if self.units is not None:
            get_unit_registry()  # loading it must not count toward a time limit

    @property
    def has_default_budget(self) -> bool:
        """Whether neither `generations` nor `time_limit` is set."""
        return self.generations is None and self.time_limit is None

    @property
    def max_generations(self) -> int | None:
        """The generation limit. It is None if only `time_limit` is set."""
        if self.has_default_budget:
            return get_algorithm(self.algorithm).default_generations
        return self.generations

    @property
    def uses_terms(self) -> bool:
        """Whether the algorithm is `vgp.Terms`."""
        return isinstance(get_algorithm(self.algorithm), Terms)

    @property
    def resolved_loss(self) -> Loss:
        """`loss`, or the algorithm's default loss."""
        return get_loss(self.loss or get_algorithm(self.algorithm).default_loss)

    @property
    def resolved_operators(self) -> tuple[Operator, ...]:
        """`operators` without repeats, or the algorithm's default operators."""
        names = get_algorithm(self.algorithm).default_operators if self.operators is None else self.operators
        return tuple(dict.fromkeys(map(get_operator, names)))

    @property
    def resolved_max_size(self) -> int:
        """`max_size`, or the algorithm's default size limit."""
        return self.max_size or get_algorithm(self.algorithm).default_max_size

    def problem(self, X: Any, y: Any, sample_weight: Any = None, names: Sequence[str] | None = None) -> Problem:
        """Validate the data and build the search problem. Its time limit starts with this call.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The inputs.
        y : array-like of shape (n_samples,)
            The target.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. Rows of zero weight are dropped.
        names : sequence of str, optional
            The names of the columns of `X`; by default "x0", "x1" and so on.

        Returns
        -------
        Problem
            The argument of `vgp.tasks.fitting.fit_regression`.

        Raises
        ------
        InputError
            If the data has the wrong shape, is not finite, or is outside the domain of the loss.
        """
        deadline, algorithm = Deadline(self.time_limit), get_algorithm(self.algorithm)
        X = to_host(to_real_array(X, "X"))
        require(X.ndim == 2 and X.shape[1], f"X must have shape (rows, columns), not {X.shape}.")
        require(
            len(X) <= MAX_ROWS and X.shape[1] <= MAX_COLUMNS,
            f"X has shape {X.shape}; the limits are {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns.",
        )
        names = validate_names([f"x{column}" for column in range(X.shape[1])] if names is None else names)
        require(len(names) == X.shape[1], f"There are {len(names)} names for {X.shape[1]} columns.")
        objective = Objective.from_arrays(self.resolved_loss, y, sample_weight, len(X))
        require_finite(X, [f"Column {name!r}" for name in names])
        require_finite(objective.target[:, None], ["The target"])
        if not objective.weights.all():
            rows = np.flatnonzero(objective.weights)
            X, objective = X[rows], objective.select_rows(rows)
        _require_target_in_domain(objective)
        operators, max_size = self.resolved_operators, self.resolved_max_size
        generations = algorithm.default_generations if self.generations is None else self.generations
        backend = get_backend(self.backend, len(X), algorithm.count_tree_evaluations(len(X), generations))
        context = ExecutionContext(backend, self.dtype, self.n_jobs, deadline.raise_if_expired)
        checker = None if self.constraints is None else ConstraintChecker(self.constraints, max_size, X, names)
        problem = Problem(X, names, objective, operators, max_size, self.seed, context, deadline, checker)
        if backend.is_host and isinstance(self.backend, str):  # a worker selects its back end by name
            problem.workers = WorkerPool(self.n_jobs)
        return self._add_guesses(problem) if self.guesses else problem

    def build_unit_space(self, names: Sequence[str]) -> UnitSpace | None:
        """Parse `units` into the dimensions of the columns and of the target.

        Parameters
        ----------
        names : sequence of str
            The names of the columns.

        Returns
        -------
        UnitSpace or None
            The dimensions, or None without `units`.
        """
        return None if self.units is None else UnitSpace(self.units, names)

    def describe_units(self, names: Sequence[str]) -> list[str]:
        """Describe how each unit was parsed.

        Parameters
        ----------
        names : sequence of str
            The names of the columns.

        Returns
        -------
        list of str
            One sentence for each unit; empty without `units`.
        """
        return space.describe_units() if (space := self.build_unit_space(names)) else []

    def count_sample_rows(self, column_count: int) -> float:
        """Return the row count up to which the search optimizes its constants on all rows.

        Parameters
        ----------
        column_count : int
            The number of input columns.

        Returns
        -------
        float
            Infinity for an algorithm that leaves them unoptimized, and so has no use for a refit.
        """
        if self.form is not None:
            return FINAL_SAMPLE_ROWS
        algorithm = get_algorithm(self.algorithm)
        return algorithm.get_max_sample_rows(column_count) if isinstance(algorithm, Terms) else np.inf

    def build_algorithm(self, problem: Problem) -> Algorithm[Any]:
        """Build the algorithm that searches `problem` under the prior knowledge.

        Parameters
        ----------
        problem : Problem
            The result of `Settings.problem`.

        Returns
        -------
        Algorithm
            The search for the constants of `form`, or else `algorithm`, restricted to consistent `units` if given.
        """
        algorithm, space = get_algorithm(self.algorithm), self.build_unit_space(problem.names)
        if self.form is not None:
            template = FormulaTemplate.parse(self.form, problem.names)
            if space and _repair_units(space, template) != template.nodes:
                raise _build_unit_error(space, f"The form {self.form!r} is inconsistent with the units.")
            return FormSearch(template)
        if space is None:
            return add_clipping(algorithm, problem, None if self.operators is None else problem.operators)
        if space.strict and not spans_target_dimensions(space):
            message = "No product of the columns has the target's unit, so a constant must have one. Set strict=False."
            raise _build_unit_error(space, message)
        return DimensionalSearch(algorithm, space)

    def _add_guesses(self, problem: Problem) -> Problem:
        """Check that the search could return each guess, and add its operators to the default operator set."""
        store, space = Store(len(problem.names)), self.build_unit_space(problem.names)
        operators, checker, templates = problem.operators, problem.checker, []
        for text in map(str, self.guesses or ()):
            templates.append(template := FormulaTemplate.parse(text, problem.names))
            used_operators = dict.fromkeys(node for node in template.nodes if isinstance(node, Operator))
            missing = [operator for operator in used_operators if operator not in operators]
            require(self.operators is None or not missing, f"The guess {text!r} needs operators to include {missing}.")
            operators += tuple(missing)
            require(len(template.nodes) <= problem.max_size, f"The guess {text!r} exceeds max_size={problem.max_size}.")
            is_allowed = not checker or checker.check_trees(store, np.array([store.insert_tree(template.nodes)]))[0]
            require(is_allowed, f"The guess {text!r} violates the constraints.")
            if space and not _repair_units(space, template):
                raise _build_unit_error(space, f"The guess {text!r} is inconsistent with the units.")
        return replace(problem, operators=operators, guesses=tuple(templates))


def _build_unit_error(space: UnitSpace, message: str) -> InputError:
    """Append how each unit was parsed, since a misread symbol is a likely cause of the inconsistency."""
    return InputError(" ".join([message, *space.describe_units()]))


def _repair_units(space: UnitSpace, template: FormulaTemplate) -> Tree | None:
    """Return a tree for `template` that is dimensionally consistent for generic constants, or None if there is none.

    The result is `template.nodes` if that needs no repair.
    """
    constants = np.nan_to_num(template.initial_values, nan=_GENERIC_CONSTANT)
    repaired = make_consistent(space, template.build_tree(constants))
    return template.nodes if repaired and len(repaired) == len(template.nodes) else repaired


def _require_target_in_domain(objective: Objective) -> None:
    magnitude = max(objective.target.max(), -objective.target.min())
    require(
        not magnitude or MIN_TARGET_MAGNITUDE <= magnitude <= MAX_TARGET_MAGNITUDE,
        f"The target reaches {magnitude:.3g}. Rescale it: the limits are 1e-140 and 1e140.",
    )
    if objective.loss.target_domain:
        is_in_domain, description = objective.loss.target_domain
        invalid = objective.target[~is_in_domain(objective.target)]
        message = f"loss={objective.loss} needs a target that is {description}, but it holds {invalid[:1]}."
        require(not len(invalid), message)


def require_finite(table: Any, labels: Sequence[str]) -> None:
    """Raise an InputError for the first NaN or infinity in `table`, naming its column by its entry in `labels`."""
    if not all(np.isfinite(block).all() for block in np.array_split(table, 1 + table.size // 1_000_000)):
        is_finite = np.isfinite(table)
        row, column = np.unravel_index(is_finite.argmin(), is_finite.shape)
        raise InputError(
            f"{labels[column]} holds {table[row, column]} at row index {row}; values must not be NaN or infinite."
        )
