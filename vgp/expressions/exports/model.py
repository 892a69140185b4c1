"""The description of a fitted model from which every code export is generated."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from vgp.arrays import Floats
from vgp.expressions.postfix import Tree, find_used_columns
from vgp.operators import Operator

# These operators exist only in the formulas of an ExportModel, so they have neither a node code nor derivatives.
FILL_MISSING = Operator("fill_missing", -1, 2, lambda xp, a, value: xp.where(a != a, value, a), lambda *_: (), None)
MASK_CODE = Operator("mask_code", -1, 2, lambda xp, a, code: xp.where(a == code, xp.nan, a), lambda *_: (), None)
IS_MISSING = Operator("is_missing", -1, 1, lambda xp, a: xp.where(a != a, 1.0, 0.0), lambda *_: (), None)


class InputColumn(NamedTuple):
    """A column of the user's table: numbers, categories or times.

    Attributes
    ----------
    name : str
        The name of the column, and of its variable unless it has `labels`.
    labels : tuple of str
        The categories. A variable ``name=label`` is 1 for that label, 0 for the others, and NaN for any other cell.
    origin : float or None
        For times, the seconds since 1970 or since midnight at which the variable is 0.
    unit : float
        For times, the seconds that make 1.
    passes_midnight : bool
        Whether a time of day before `origin` is on the following day.
    """

    name: str
    labels: tuple[str, ...] = ()
    origin: float | None = None
    unit: float = 1.0
    passes_midnight: bool = False

    @property
    def is_encoded(self) -> bool:
        """Whether the cells are not the values of a variable."""
        return bool(self.labels) or self.origin is not None

    def format_time_variable(self, seconds: str, modulo_template: str) -> str:
        """Return the code of the variable, given that of the `seconds` and a template for ``{} modulo {}``."""
        elapsed = f"({seconds} - {self.origin!r})".replace("- -", "+ ")
        return f"{modulo_template.format(elapsed, 86400) if self.passes_midnight else elapsed} / {self.unit!r}"


class VariableSource(NamedTuple):
    """The `column` from which a variable is derived, its `position` in the table, and the `label` of an indicator."""

    column: InputColumn
    position: int
    label: str | None


class GroupTable(NamedTuple):
    """The constants that vary by group.

    Attributes
    ----------
    labels : tuple of str
        The label of each group, with no ".0" after an integer. Groups are numbered from 1; 0 is the population.
    names : tuple of str
        The name of each constant.
    values : ndarray of shape (1 + group_count, constant_count)
        The constants, by group number.
    column : str, optional
        The name of the input column that has the labels.
    """

    labels: tuple[str, ...]
    names: tuple[str, ...]
    values: Floats
    column: str | None = None


@dataclass(frozen=True)
class ExportModel:
    """One formula, the features of a transformer, or the log odds of a classifier.

    Attributes
    ----------
    formulas : tuple of Tree
        The formulas, over the variables `variable_names`.
    names : tuple of str
        The name of each column of the input matrix.
    fallbacks : tuple of float
        For a transformer or a classifier, the value that replaces a non-finite result of each formula.
    classes : tuple
        The labels of a classifier. With two, the one formula is the log odds of the second.
    groups : GroupTable, optional
        The constants that vary by group, for a single formula.
    input_columns : tuple of InputColumn
        The columns of a table, if they are not simply `names`.
    imputed_columns : tuple of int
        The indices into `names` for which `formulas` replace NaN.
    """

    formulas: tuple[Tree, ...]
    names: tuple[str, ...]
    fallbacks: tuple[float, ...] = ()
    classes: tuple[Any, ...] = ()
    groups: GroupTable | None = None
    input_columns: tuple[InputColumn, ...] = ()
    imputed_columns: tuple[int, ...] = ()

    @property
    def function_name(self) -> str:
        """The name of the exported function that evaluates `formulas`."""
        return "log_odds" if self.classes else "transform" if self.fallbacks else "predict"

    @property
    def variable_names(self) -> tuple[str, ...]:
        """The names of the columns, followed by those of the group constants."""
        return self.names + (self.groups.names if self.groups else ())

    @property
    def used_columns(self) -> list[int]:
        """The indices of the columns that occur in a formula."""
        return [column for column in find_used_columns(*self.formulas) if column < len(self.names)]

    def find_sources(self) -> dict[int, VariableSource]:
        """Return the source of each of `used_columns` in a table."""
        sources = {
            column.name if label is None else f"{column.name}={label}": VariableSource(column, position, label)
            for position, column in enumerate(self.input_columns or map(InputColumn, self.names))
            for label in column.labels or (None,)
        }
        return {index: sources[self.names[index]] for index in self.used_columns}

    def format_legend(self, comment_marker: str, first_index: int, list_groups: bool = True) -> str:
        """Return comment lines that list the used columns and classes, numbered from `first_index`, and the groups."""
        group_labels = self.groups.labels if self.groups and list_groups else ()
        sections = {
            f"Used columns, of {len(self.names)}:": ((i + first_index, self.names[i]) for i in self.used_columns),
            "Classes:": enumerate(self.classes, first_index),
            "Groups (any other number selects the population):": enumerate(group_labels, 1),
        }
        lines = []
        for title, items in sections.items():
            # repr escapes line breaks, and its closing quote keeps a trailing backslash from continuing a C comment.
            entries = [f"  {number}: {item!r}" for number, item in items]
            lines += [title, *entries] if entries else []
        lines += [
            f"{column.name!r} is {column.format_time_variable('seconds since 1970 or midnight', 'modulo({}, {})')}."
            for column, _, _ in self.find_sources().values()
            if column.origin is not None
        ]
        return "".join(f"{comment_marker} {line}\n" for line in lines)
