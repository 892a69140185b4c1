"""The constants of each group, for each formula on the front of a regression model."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from vgp.arrays import Floats, Ints, Mask
from vgp.expressions import Expression
from vgp.expressions.exports.model import ExportModel, GroupTable
from vgp.expressions.parametric import compute_jacobian, substitute_parameters
from vgp.expressions.postfix import renumber_variables
from vgp.tasks.group_labels import Label, normalize_label
from vgp.tasks.uncertainty import ConstantEstimate, Uncertainty


@dataclass(frozen=True, eq=False)
class GroupedFormula:
    """One formula with its constants. The last row of each array, at index -1, is that of a new group.

    Attributes
    ----------
    form : Expression
        The formula over the features and then the constants.
    values : ndarray of shape (group_count + 1, constant_count)
    covariances : ndarray of shape (group_count + 1, constant_count, constant_count)
        For a new group, this includes the variation between groups.
    stds : ndarray of shape (constant_count,)
        The standard deviation of each constant between groups; 0 if it is shared.
    degrees_of_freedom : float
        Those of the residuals.
    """

    form: Expression
    values: Floats
    covariances: Floats
    stds: Floats
    degrees_of_freedom: float

    @property
    def feature_count(self) -> int:
        return len(self.form.names) - len(self.stds)

    @property
    def is_varying(self) -> Mask:
        return self.stds > 0

    @property
    def varying_stds(self) -> dict[str, float]:
        """The standard deviation between groups of each constant that varies, by name."""
        names = self.form.names[self.feature_count :]
        return {name: std for name, std in zip(names, self.stds.tolist(), strict=True) if std}

    @cached_property
    def expression(self) -> Expression:
        """The formula with numbers for the shared constants, over the features and then those that vary."""
        first = self.feature_count
        shared = [None if std else value for value, std in zip(self.values[-1], self.stds, strict=True)]
        new_columns = [*range(first), *(first + np.cumsum(self.is_varying) - 1).tolist()]
        nodes = renumber_variables(substitute_parameters(self.form.nodes, first, shared), new_columns)
        return Expression(nodes, (*self.form.names[:first], *self.varying_stds))

    def predict(self, X: Floats, indices: Ints) -> Floats:
        """Evaluate each row of `X` with the constants of the group at its index."""
        return self.expression(np.hstack((X, self.values[:, self.is_varying][indices])))

    @np.errstate(all="ignore")
    def compute_interval(
        self, uncertainty: Uncertainty, X: Floats, indices: Ints, level: float, sigma: Any
    ) -> tuple[Floats, Floats]:
        """Return prediction bounds by the delta method. `uncertainty` is that of a new group."""
        variables = [*np.asarray(X, np.float64).T, *self.values[indices].T]
        gradients = compute_jacobian(self.form.nodes, variables, self.feature_count, (len(X),))[:-1].T
        variances = np.zeros(len(X))
        for column, gradient in enumerate(gradients.T):
            variances += gradient * np.vecdot(self.covariances[indices, column], gradients)
        arguments = self.predict(X, indices), np.sqrt(np.maximum(variances, 0)), level, sigma
        known_group_bounds = replace(uncertainty, degrees_of_freedom=self.degrees_of_freedom).build_interval(*arguments)
        low, high = np.where(indices < 0, uncertainty.build_interval(*arguments), known_group_bounds)
        return low, high


@dataclass(frozen=True, eq=False)
class GroupModel:
    """The groups of a `RegressionModel`, whose own formulas have the population's constants.

    Attributes
    ----------
    labels : tuple
        The label of each group.
    front : tuple of GroupedFormula
        One for each formula of the regression model.
    column : str or None
        The column from which predictions read the labels, if the fit read them from one.
    """

    labels: tuple[Label, ...]
    front: tuple[GroupedFormula, ...]
    column: str | None

    def build_export_model(self, formula: GroupedFormula) -> ExportModel:
        """Return the description of `formula`, which is one of `front`, for the code exports."""
        # If no constant varies, a placeholder keeps the parameter for the groups in the exported functions.
        names = tuple(formula.varying_stds) or ("unused",)
        values = formula.values[:, formula.is_varying] if formula.varying_stds else np.zeros((len(formula.values), 1))
        table = GroupTable(tuple(map(normalize_label, self.labels)), names, np.roll(values, 1, axis=0), self.column)
        return ExportModel((formula.expression.nodes,), formula.form.names[: formula.feature_count], groups=table)

    def list_constants(self, index: int, uncertainty: Uncertainty) -> dict[Label, dict[str, ConstantEstimate]]:
        """Return each group's constants in formula `index`, given the `uncertainty` of the population's."""
        formula = self.front[index]
        errors = np.sqrt(np.abs(np.diagonal(formula.covariances, axis1=1, axis2=2)))
        return {
            label: {
                name: ConstantEstimate(value, error if constant.error < np.inf else np.inf, constant.unit)
                for (name, constant), value, error in zip(uncertainty.constants_by_name.items(), *row, strict=True)
            }
            for label, *row in zip(self.labels, formula.values.tolist(), errors.tolist(), strict=False)
        }


@dataclass(frozen=True)
class GroupedExpression(Expression):
    """A grouped formula for code that takes an `Expression`: the last column of `X` holds each row's group index.

    `nodes` has the population's constants. The text and the exports name the constants that vary.
    """

    groups: GroupModel = field(compare=False)
    formula: GroupedFormula = field(compare=False)

    def __call__(self, X: Any) -> Floats:
        return self.formula.predict(X[:, :-1], X[:, -1].astype(np.intp))

    @property
    def export_model(self) -> ExportModel:
        return self.groups.build_export_model(self.formula)

    def to_latex(self, digits: int | None = None) -> str:
        return self.formula.expression.to_latex(digits)

    def __str__(self) -> str:
        return str(self.formula.expression)

    def __format__(self, spec: str) -> str:
        return format(self.formula.expression, spec)
