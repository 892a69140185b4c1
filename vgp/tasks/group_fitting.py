"""From a problem with group labels to a regression model with the constants and standard errors of each group."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vgp.arrays import Floats
from vgp.errors import require
from vgp.evaluation.context import limit_blas_threads
from vgp.expressions import Expression
from vgp.expressions.parametric import build_template, substitute_parameters
from vgp.expressions.postfix import round_to_digits
from vgp.expressions.templates import FormulaTemplate
from vgp.operators.losses import Loss, mse
from vgp.optimization.mixed_effects import GroupedRows, MixedFit, estimate_covariance, fit_mixed_model
from vgp.optimization.noise_model import NoiseModel
from vgp.search import Observer, Problem, SearchRun, run_search
from vgp.search.groups.algorithm import GroupSearch, GroupSearchState
from vgp.search.groups.context import select_best
from vgp.search.groups.final_fit import FinalFits, fit_all_rows
from vgp.search.pareto import find_nondominated
from vgp.search.prior.dimensional_analysis import infer_constant_units, make_consistent
from vgp.search.prior.units import UnitSpace
from vgp.tasks.contradictions import reject_group_contradictions
from vgp.tasks.duplicates import merge_duplicate_rows
from vgp.tasks.fitting import NoiseInference, explain_empty_front
from vgp.tasks.group_labels import find_distinct_labels, find_label_indices
from vgp.tasks.group_model import GroupedFormula, GroupModel
from vgp.tasks.regression import RegressionModel, check_choice, select_formula_clamped
from vgp.tasks.settings import Settings
from vgp.tasks.uncertainty import ConstantEstimate, Uncertainty, join_units

_MIN_DIGITS, _MAX_DIGITS = 4, 17
_ROUNDING_TOLERANCE = 1e-5  # of the squared errors, for the squared changes of the predictions
_FINAL_ITERATIONS, _FINAL_TOLERANCE_NATS = 100, 1e-7


def supports_groups(settings: Settings) -> bool:
    """Return whether the loss is weighted least squares, which the normal likelihood of a grouped fit requires."""
    return settings.loss is None or settings.resolved_loss.noise_power is not None


class GroupedProblem:
    """A `Problem`, without duplicate rows, with the group of each row. Its `fit` replaces `fit_regression`."""

    def __init__(
        self, settings: Settings, X: Floats, y: Floats, weights: Any, names: Sequence[str], labels: np.ndarray
    ) -> None:
        message = f"groups needs loss=mse, rmse, relative or poisson, not loss={settings.loss}."
        require(supports_groups(settings), f"{message} Without a loss, outliers are identified and excluded.")
        settings.problem(X, y, weights, names)  # raises an error that names a row of the caller
        self.labels = find_distinct_labels(labels if weights is None else labels[weights > 0])
        require(len(self.labels) < len(labels), "groups has another label on every row, so no group has a curve.")
        table, y, weights = merge_duplicate_rows(
            np.column_stack((X, find_label_indices(self.labels, labels))), y, weights
        )
        self.problem = replace(settings, loss=settings.loss or mse).problem(table[:, :-1], y, weights, names)
        self.indices = table[slice(None) if weights is None else weights > 0, -1].astype(np.intp)

    def fit(
        self,
        settings: Settings,
        problem: Problem,
        observers: Sequence[Observer],
        start: SearchRun | None,
        noise: NoiseInference,
    ) -> tuple[RegressionModel, SearchRun]:
        """Search for a formula, and fit the front to all groups. The arguments are those of `fit_regression`."""
        check_choice(settings.choice or "balanced")
        search = self._build_search(settings, noise)
        if settings.constraints and not start:
            reject_group_contradictions(settings.constraints, problem, search)
        run = run_search(search, problem, settings.max_generations, observers, start, settings.has_default_budget)[0]
        return self._finalize(settings, search, run, has_same_rows=True), run

    def refit(self, settings: Settings, run: SearchRun, noise: NoiseInference) -> RegressionModel:
        """Fit the front of `run`, a search on other rows. Raise `SearchCancelled` if the deadline expires first."""
        model = self._finalize(settings, self._build_search(settings, noise), run, has_same_rows=False)
        self.problem.deadline.raise_if_expired()
        return model

    def _build_search(self, settings: Settings, noise: NoiseInference) -> GroupSearch:
        names, space = self.problem.names, settings.build_unit_space(self.problem.names)
        return GroupSearch(
            settings.build_algorithm(self.problem),
            self.indices,
            None if settings.form is None else FormulaTemplate.parse(settings.form, names),
            lambda tree: space is None or make_consistent(space, tree) == tree,
            infers_noise=settings.loss is None and noise != "none",
            allows_proportional=noise == "all",
        )

    def _finalize(
        self, settings: Settings, search: GroupSearch, run: SearchRun, has_same_rows: bool
    ) -> RegressionModel:
        state = run.state if isinstance(run.state, GroupSearchState) else None
        with limit_blas_threads():
            final = fit_all_rows(search, self.problem, state, has_same_rows)
            require(final.front, explain_empty_front(settings, run))
            model = self._build_model(final, settings.build_unit_space(self.problem.names))
        return select_formula_clamped(
            model if search.infers_noise else replace(model, noise_model=None), settings.choice
        )

    @np.errstate(all="ignore")
    def _build_model(self, final: FinalFits, space: UnitSpace | None) -> RegressionModel:
        (weights, crossover), front, best = final.weighting, final.front, select_best(final.front)
        context, loss = final.context.replace_weights(weights), self.problem.objective.loss
        rows, best_index = context.rows, [each is best for each in front].index(True)
        if context.is_form:
            fits = [fit_mixed_model(rows, best.fit, _FINAL_ITERATIONS, _FINAL_TOLERANCE_NATS)]
        else:
            fits = [_round_constants(rows, each.fit) for each in front]
        losses = np.array(list(map(context.compute_loss, fits)))
        # The best formula can have a larger error than a smaller one in which more constants vary.
        is_listed = (np.arange(len(front)) >= best_index) | (losses > losses[best_index])
        kept = find_nondominated(np.arange(len(front)), np.where(is_listed, losses, np.inf)).tolist()
        formulas = [Expression(context.build_tree(fits[index]), self.problem.names) for index in kept]
        grouped_formulas, uncertainties = zip(
            *(_summarize_fit(rows, fits[index], crossover, loss, space) for index in kept), strict=True
        )
        outliers, sizes = np.argsort(self.indices, kind="stable")[weights == 0], [front[index].size for index in kept]
        noise_std = uncertainties[kept.index(best_index)].noise_std
        constant_std, relative_std = (noise_std * crossover, noise_std) if crossover < math.inf else (noise_std, 0.0)
        return RegressionModel(
            front=tuple(formulas),
            loss=loss.name,
            losses=tuple(losses[kept].tolist()),
            description_lengths=tuple(2 * front[index].length / rows.observation_count for index in kept),
            chosen=0,
            weighted_sizes=() if sizes == [formula.size for formula in formulas] else tuple(sizes),
            uncertainties=uncertainties,
            noise_model=NoiseModel(constant_std, relative_std, len(outliers) / len(weights)),
            outliers=tuple(np.sort(outliers).tolist()),
            groups=GroupModel(self.labels, grouped_formulas, None),
        )


def _round_constants(rows: GroupedRows, fit: MixedFit) -> MixedFit:
    """Round the shared constants to the fewest digits that change the predictions far less than the noise does."""
    predictions = rows.predict(fit.formula, fit.values)
    tolerance = _ROUNDING_TOLERANCE * (rows.weights @ np.square(predictions - rows.y) + rows.min_squares)
    for digit_count in range(_MIN_DIGITS, _MAX_DIGITS):
        values = np.where(fit.variances > 0, fit.values, round_to_digits(fit.means, digit_count))
        if rows.weights @ np.square(rows.predict(fit.formula, values) - predictions) <= tolerance:
            return fit._replace(values=values)
    return fit


def _summarize_fit(
    rows: GroupedRows, fit: MixedFit, crossover: float, loss: Loss, space: UnitSpace | None
) -> tuple[GroupedFormula, Uncertainty]:
    """Return the constants of each group, and the uncertainty of the population's formula for a new group."""
    covariance, first = estimate_covariance(rows, fit), rows.X.shape[1]
    residual_dof = max(0.0, rows.observation_count - covariance.parameter_count)
    new_group_covariance = np.nan_to_num(covariance.means + covariance.spread)
    formula = GroupedFormula(
        fit.formula,
        np.vstack((fit.values, fit.means)),
        np.concatenate((np.nan_to_num(covariance.groups), [new_group_covariance])),
        np.sqrt(np.diagonal(covariance.spread)),
        residual_dof,
    )
    ties = build_template(fit.formula, first).tie_matrix.T
    units = infer_constant_units(space, substitute_parameters(fit.formula.nodes, first, fit.means)) if space else []
    units = [join_units([units[index] for index in np.flatnonzero(row)]) if space else "" for row in ties]
    errors = np.where(covariance.is_identifiable, np.sqrt(np.abs(np.diagonal(covariance.means))), np.inf)
    scales = np.sqrt(np.abs(np.diagonal(new_group_covariance))) + 1e-150
    eigenvalues, eigenvectors = np.linalg.eigh(new_group_covariance / scales / scales[:, None])
    factor = np.sqrt(np.maximum(eigenvalues, 0))[:, None] * eigenvectors.T * scales
    noise_power, crossover = (1.0, crossover) if crossover < math.inf else (loss.noise_power or 0.0, 0.0)
    shapes, is_inlier = np.hypot(crossover, rows.predict(fit.formula, fit.values)) ** noise_power, rows.weights > 0
    uncertainty = Uncertainty(
        names=fit.formula.names[first:],
        constants=tuple(map(ConstantEstimate, fit.means.tolist(), errors.tolist(), units)),
        covariance_factor=tuple(map(tuple, (factor @ ties).tolist())),
        noise_std=float(np.sqrt(covariance.noise_variance * np.mean((1 / rows.weights / shapes**2)[is_inlier]))),
        noise_power=noise_power,
        bias=0.0,
        degrees_of_freedom=min(residual_dof, len(fit.values) - 1.0) if fit.variances.any() else residual_dof,
        noise_crossover=crossover,
    )
    return formula, uncertainty
