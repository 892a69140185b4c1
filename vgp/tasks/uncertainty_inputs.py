"""Deferred estimation of the standard errors and units of a model's constants."""

import math
from dataclasses import replace
from typing import Any, NamedTuple, Self

from vgp.arrays import Floats
from vgp.evaluation.backend import to_host
from vgp.expressions import Expression
from vgp.expressions.templates import FormulaTemplate
from vgp.expressions.validation import to_real_array
from vgp.operators import Loss, get_loss
from vgp.search.prior.dimensional_analysis import infer_constant_units
from vgp.tasks.regression import RegressionModel
from vgp.tasks.robust import is_huber
from vgp.tasks.settings import Settings
from vgp.tasks.uncertainty import Observations, estimate_uncertainty

_MAX_ROWS_FOR_UNSELECTED_FORMULAS = 5000


class UncertaintyInputs(NamedTuple):
    """The settings, loss and training rows needed to compute standard errors after `fit` returns.

    Attributes
    ----------
    settings : Settings
    loss : Loss
        The loss as resolved at fit time, since a custom loss can later be registered again under the same name.
    observations : Observations
    selected_formula : Expression
        The formula that the fit selected. On a long table, only its constants were fitted to all rows.
    """

    settings: Settings
    loss: Loss
    observations: Observations
    selected_formula: Expression

    @classmethod
    def from_training_data(
        cls, settings: Settings, X: Floats, y: Floats, weights: Any, has_known_sigma: bool, model: RegressionModel
    ) -> Self:
        """Keep a sample of the rows that `model` was fitted to. With `has_known_sigma`, `weights` are 1/sigma²."""
        weights = None if weights is None else to_real_array(to_host(weights), "sample_weight")
        observations = Observations.from_arrays(X, y, weights, has_known_sigma, model.outliers)
        return cls(settings, settings.resolved_loss, observations, model.expression)

    def add_uncertainties(self, model: RegressionModel) -> RegressionModel:
        """Return `model` with an uncertainty for every formula, so that a later selection needs no training rows."""
        if model.groups:  # a grouped fit computes them itself
            return model
        names, subsample = model.expression.names, self.observations.subsample(_MAX_ROWS_FOR_UNSELECTED_FORMULAS)
        subsample = subsample.limit_fitted_rows(self.settings.count_sample_rows(len(names)))
        form = None if self.settings.form is None else FormulaTemplate.parse(self.settings.form, names)
        unit_space = self.settings.build_unit_space(names)
        loss = get_loss(model.loss) if is_huber(self.loss) else self.loss  # `model.loss` has the fitted threshold
        crossover, uncertainties = model.noise_model.crossover if model.noise_model else math.inf, []
        for formula in model.front:
            units = infer_constant_units(unit_space, formula.nodes) if unit_space else None
            observations = self.observations if formula == self.selected_formula else subsample
            uncertainties.append(estimate_uncertainty(formula, loss, observations, form, units, crossover))
        return replace(model, uncertainties=tuple(uncertainties))
