"""Prior knowledge about a system: known equations (`form`) and guesses."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from vgp.arrays import Floats
from vgp.errors import require
from vgp.expressions.postfix import Node, Tree, Variable
from vgp.expressions.syntax import parse_formula
from vgp.expressions.templates import FormulaTemplate
from vgp.formatting import format_names
from vgp.operators import builtin
from vgp.tasks.dynamics.model import format_derivative_name
from vgp.tasks.dynamics.system import ParametricSystem

_RANDOM_START_COUNT, _START_SPREAD = 6, 30.0
_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*")


def join_equations(equations: Any, argument_name: str) -> Any:
    """Return a mapping from states to formulas as the text that `split_equations` reads, and anything else as it is."""
    if not isinstance(equations, Mapping):
        return equations
    for key, text in equations.items():
        require(isinstance(text, str), f"{argument_name}[{key!r}] must be text, not {text!r}.")
    return "; ".join(
        f"{key if str(key).endswith('/dt') else format_derivative_name(str(key))} = {text}"
        for key, text in equations.items()
    )


def split_equations(equations: Any, names: Sequence[str], state_count: int, argument_name: str) -> dict[int, str]:
    """Return the right-hand side that `equations` gives for each state index, in the syntax of a `FormulaTemplate`.

    `equations` is text such as ``"dx/dt = a*y; dy/dt = -a*x; a=2"``. A clause on a constant, such as its starting
    value, is appended to every formula that has that constant.
    """
    states = names[:state_count]
    indices = {format_derivative_name(state): index for index, state in enumerate(states)}
    example = f"'{format_derivative_name(states[0])} = FORMULA'"
    message = f"{argument_name} must map states to formulas, or be text such as {example}, not {equations!r}."
    require(isinstance(equations, str), message)
    formulas, clauses = dict[int, str](), []
    for clause in filter(str.strip, equations.split(";")):
        left, _, right = map(str.strip, clause.partition("="))
        if left.endswith("/dt"):
            require(left in indices, f"{argument_name} gives {left}, but the states are {format_names(states)}.")
            require(indices[left] not in formulas, f"{argument_name} gives {left} twice.")
            formulas[indices[left]] = right
        else:
            clauses.append(clause)
    require(formulas, message)
    constants = {i: parse_formula(text, names, allow_new_names=True)[1][len(names) :] for i, text in formulas.items()}
    for clause in clauses:
        matches = [index for index in formulas if set(_NAME.findall(clause)) & set(constants[index])]
        require(matches, f"{clause.strip()!r} in {argument_name} is no equation, and names none of their constants.")
        formulas |= {index: f"{formulas[index]};{clause}" for index in matches}
    return formulas


@dataclass(frozen=True, eq=False)
class KnownEquations:
    """Equations whose structure is given. A name denotes the same constant in all of them.

    Attributes
    ----------
    templates : dict of int to FormulaTemplate
        By state index.
    state_count, variable_count : int
    """

    templates: dict[int, FormulaTemplate]
    state_count: int
    variable_count: int

    @classmethod
    def parse(cls, texts: Mapping[int, str], names: Sequence[str], state_count: int) -> Self:
        """Parse the result of `split_equations`."""
        templates = {state: FormulaTemplate.parse(texts[state], names) for state in sorted(texts)}
        return cls(templates, state_count, len(names))

    @property
    def constant_names(self) -> list[str]:
        """The names of the constants, in order of appearance."""
        return list(dict.fromkeys(name for template in self.templates.values() for name in template.constant_names))

    def build_system(self, fitted_trees: Sequence[Tree]) -> tuple[ParametricSystem, Floats]:
        """Return the system, in which the tree of a state without an equation is empty, and starts for its constants.

        The starts have shape (start_count, constant_count). The first has the values that the user gave, and otherwise
        those of the second, which is from `fitted_trees`, the separate fits of the equations. The others are random
        multiples, since a fit to estimated derivatives can miss the magnitude and the sign of a rate in a stiff system.
        """
        names, trees = self.constant_names, list[Tree]([()] * self.state_count)
        fitted, given = np.full((2, self.state_count, len(names)), np.nan)
        lower, upper = np.full(len(names), -np.inf), np.full(len(names), np.inf)
        for state, template in self.templates.items():
            indices = [names.index(name) for name in template.constant_names]
            fitted[state, indices] = template.extract_values(fitted_trees[state])
            given[state, indices] = template.initial_values
            lower[indices], upper[indices] = template.bounds  # every equation with a constant has its clauses
            trees[state] = _insert_parameters(template, [self.variable_count + index for index in indices])
        medians, given = np.nanmedian(fitted, axis=0), np.fmax.reduce(given, axis=0)
        factors = _START_SPREAD ** np.random.default_rng(0).uniform(-1, 1, (_RANDOM_START_COUNT, len(names)))
        first = np.where(np.isnan(given), medians, given)
        starts = np.vstack((first, medians, np.where(np.isnan(given), np.abs(medians), given) * factors))
        system = ParametricSystem(tuple(trees), self.variable_count, first, tuple(zip(lower, upper, strict=True)))
        return system, starts.clip(lower, upper)


def _insert_parameters(template: FormulaTemplate, columns: Sequence[int]) -> Tree:
    """Return the tree of `template` with a variable of `columns` in place of each named constant."""
    tie_rows, nodes = iter(template.tie_matrix), list[Node]()
    for node in template.nodes:
        if isinstance(node, float) and (ties := next(tie_rows)).any():
            nodes += [Variable(columns[np.abs(ties).argmax()]), *([builtin.neg] if ties.sum() < 0 else [])]
        else:
            nodes.append(node)
    return tuple(nodes)
