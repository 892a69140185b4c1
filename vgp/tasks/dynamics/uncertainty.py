"""Standard errors of the constants of a system, conditional on its structure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from vgp.arrays import Floats
from vgp.expressions import Expression
from vgp.expressions.postfix import get_constants, replace_constants
from vgp.tasks.dynamics.shooting import Linearization
from vgp.tasks.dynamics.system import ParametricSystem
from vgp.tasks.dynamics.weighting import estimate_independent_fraction
from vgp.tasks.uncertainty import ConstantEstimate

_RANK_TOLERANCE = 1e-8  # relative to the largest singular value of the normalized Jacobian


@dataclass(frozen=True)
class SystemUncertainty:
    """The sampling covariance of the constants of all equations.

    Attributes
    ----------
    names : tuple of str
        The named constants of the form, then c1, c2, ... for the numbers in the other equations, in printed order.
    constants : tuple of ConstantEstimate
    covariance_factor : tuple of tuple of float
        A matrix F of shape (rank, literal_count), where F'F is the covariance of the literals of all equations.
    degrees_of_freedom : float
    """

    names: tuple[str, ...]
    constants: tuple[ConstantEstimate, ...]
    covariance_factor: tuple[tuple[float, ...], ...]
    degrees_of_freedom: float

    @classmethod
    def from_fit(
        cls, point: Linearization, system: ParametricSystem, form_names: Sequence[str], known_states: Sequence[int]
    ) -> Self:
        """Linearize at `point`, whose parameters `system` has rounded.

        The first parameters are the constants `form_names` of the equations of `known_states`.
        """
        factor, errors, degrees_of_freedom = compute_covariance_factor(point)
        literals = _get_literals(system, system.parameters)
        offsets = _get_literals(system, np.zeros(len(errors)))
        ties = np.reshape(
            [_get_literals(system, unit) - offsets for unit in np.eye(len(errors))], (len(errors), len(literals))
        )
        literal_errors = np.where(ties != 0, errors[:, None], 0).sum(axis=0)
        counts = [len(get_constants(tree)) for tree in system.build_trees()]
        is_searched = np.repeat([state not in known_states for state in range(len(counts))], counts)
        values = (*system.parameters[: len(form_names)].tolist(), *literals[is_searched].tolist())
        all_errors = (*errors[: len(form_names)].tolist(), *literal_errors[is_searched].tolist())
        numbered = (f"c{number}" for number in range(1, len(values) + 1) if f"c{number}" not in form_names)
        names = (*form_names, *numbered)[: len(values)]
        constants = tuple(map(ConstantEstimate, values, all_errors))
        return cls(names, constants, tuple(map(tuple, (factor @ ties).tolist())), degrees_of_freedom)

    def perturb_formulas(self, formulas: Sequence[Expression], step: float) -> list[list[Expression]]:
        """Return `formulas` moved by `step` standard deviations along each row of `covariance_factor`."""
        literals = [get_constants(formula.nodes) for formula in formulas]
        stops = np.cumsum(list(map(len, literals)))[:-1]
        return [
            [
                Expression(replace_constants(formula.nodes, values + step * change), formula.names)
                for formula, values, change in zip(formulas, literals, np.split(np.array(row), stops), strict=True)
            ]
            for row in self.covariance_factor
        ]


def compute_covariance_factor(point: Linearization) -> tuple[Floats, Floats, float]:
    """Estimate the covariance of the parameters at `point`, enlarged if the residuals are autocorrelated.

    Returns
    -------
    factor : ndarray of shape (rank, parameter_count)
        ``factor.T @ factor`` is the covariance.
    standard_errors : ndarray of shape (parameter_count,)
        Infinite for a parameter that is not identifiable.
    degrees_of_freedom : float
    """
    mesh, norms = point.problem.mesh, point.column_norms
    _, singular_values, directions = np.linalg.svd(point.columns / norms, full_matrices=False)
    is_determined = singular_values > _RANK_TOLERANCE
    degrees_of_freedom = max(1, mesh.degrees_of_freedom - int(is_determined.sum()))
    effective_count = degrees_of_freedom * estimate_independent_fraction(mesh, point.errors)
    scales = np.sqrt(point.objective / effective_count) / singular_values[is_determined, None]
    factor = scales * directions[is_determined]
    is_identifiable = np.square(directions[is_determined]).sum(axis=0) > 1 - 1e-6
    standard_errors = np.where(is_identifiable, np.linalg.norm(factor, axis=0) / norms, np.inf)
    return factor / norms, standard_errors, max(1.0, effective_count)


def _get_literals(system: ParametricSystem, parameters: Floats) -> Floats:
    return np.concatenate([get_constants(tree) for tree in replace(system, parameters=parameters).build_trees()])
