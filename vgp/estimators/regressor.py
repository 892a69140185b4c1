"""Symbolic regression as a scikit-learn estimator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from vgp import reports
from vgp.arrays import Floats
from vgp.errors import require
from vgp.estimators.groups import extract_groups, read_prediction_labels
from vgp.estimators.notebook import FrontList, render_models
from vgp.estimators.tabular import ReportData, TabularEstimator, unwrap_single
from vgp.expressions import Expression
from vgp.expressions.exports.methods import CodeExports
from vgp.expressions.exports.model import ExportModel
from vgp.expressions.validation import to_real_array
from vgp.reports.axes import Axes
from vgp.reports.builder import build_report
from vgp.search import Constraints, Units
from vgp.storage import SavedModel
from vgp.tasks.alternative import Alternative
from vgp.tasks.dataset import Dataset, split_sigma_by_target
from vgp.tasks.group_labels import convert_labels
from vgp.tasks.group_validation import append_group_indices, bind_formulas
from vgp.tasks.regression import RegressionModel
from vgp.tasks.runner import run_regression
from vgp.tasks.settings import PriorOptions, Settings

type Target = int | str | None  # the index or name of one of several targets


@dataclass(eq=False, repr=False)
class SymbolicRegressor(
    RegressorMixin,  # type: ignore[misc]
    CodeExports[Any],
    PriorOptions,
    TabularEstimator[RegressionModel | tuple[RegressionModel, ...]],
):
    """Find a formula for `y` in the columns of `X`.

    The search returns a Pareto front of size against loss, and `predict` evaluates one formula from it. With a
    two-dimensional `y`, each column has its own search, and the attributes below are lists in the order of `targets_`.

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
        The time for one call of `fit`, in seconds. Given alone, it replaces the default number of generations.
    choice : int or {"balanced", "best", "knee"}, optional
        The formula to select from the front, by index or by rule. By default the algorithm's own rule.
    backend : {"numpy", "numba", "cupy", "auto"}, default="numpy"
        The back end that evaluates formulas during the search.
    dtype : {"float64", "float32"}, default="float64"
        The precision of the search. The front is always scored in float64.
    n_jobs : int, default=1
        The number of cores, or -1 for all. Under a budget of generations, it does not change the result.
    random_state : int, numpy.random.Generator or numpy.random.RandomState, optional
        The seed of the search, or a generator to draw it from.
    warm_start : bool, default=False
        Whether `fit` continues the previous search on the same data, up to a total of `generations`. If that total is
        already reached, it runs that many more.
    verbose : bool, default=False
        Whether to print notes on the data, and progress, to standard error.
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

    Attributes
    ----------
    expression_ : Expression
        The selected formula.
    front_ : list of Expression
        The Pareto front, smallest first. Each formula is more accurate than the one before.
    losses_ : ndarray of shape (n_formulas,)
        The training loss of each formula of `front_`.
    constants_ : dict
        The `value`, standard `error` and `unit` of each constant, by name.
    group_expression_ : Expression
        The selected formula with a name for each constant that varies by group. `expression_`, `front_` and
        `constants_` have the population's values.
    group_constants_ : dict
        The `value`, standard `error` and `unit` of each constant, by group and then by name.
    group_stds_ : dict
        The standard deviation between groups of each constant that varies, by name.
    alternatives_ : list of Alternative
        The formulas that explain the data about equally well, and every guess, best first and with their weights.
    noise_model_ : NoiseModel or None
        The error model that was inferred with the formula. It is None if `loss` was given.
    outliers_ : ndarray of shape (n_outliers,)
        The indices of the training rows that `noise_model_` treats as outliers. They have no influence on the fit.
    unit_notes_ : list of str
        How each unit was parsed.
    targets_ : tuple of str
        The name of each target.
    runs_ : dict of str to SearchRun
        The state of each search, by label.
    dropped_rows_ : ndarray of int
        The indices of the training rows that lack an input of the formula, and were not fitted.
    notes_ : list of str
        Sentences on how text and date columns were encoded, and how missing values were imputed.
    n_features_in_ : int
        The number of columns of `X` in the fit.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of those columns. It is defined only if `X` was a data frame with string column names.

    Examples
    --------
    >>> import numpy as np
    >>> import vgp
    >>> X = np.random.default_rng(0).uniform(1, 3, (100, 2))
    >>> model = vgp.SymbolicRegressor(generations=3, random_state=0).fit(X, 2.5 * X[:, 0] / X[:, 1])
    >>> print(model.expression_)
    2.5*x0/x1
    """

    kind = "regression"

    def fit(self, X: Any, y: Any, sample_weight: Any = None, sigma: Any = None, groups: Any = None) -> Self:
        """Search for formulas. Ctrl-C ends the search and keeps the best formulas so far.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The inputs. The variables are the column names of a data frame, and otherwise "x0", "x1" and so on.
            A data frame can have text, categorical and date columns. NaN marks a missing value.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The target.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. Rows of zero weight are ignored.
        sigma : float or array-like of shape (n_samples,) or (n_samples, n_targets), optional
            The standard deviation of the measurement error in `y`. It cannot be combined with `sample_weight`.
        groups : array-like of shape (n_samples,), str or False, optional
            The subject, batch or specimen of each row, or the name of that column of `X`. Each constant is then shared
            or varies by group. By default, a column of repeated labels with such a name is used; False prevents that.

        Returns
        -------
        self
            This estimator.

        Raises
        ------
        InputError
            If a parameter or the data is invalid. The estimator is then unchanged.
        """
        require(sample_weight is None or sigma is None, "Give sigma or sample_weight, not both.")
        with self._open_session() as (session, settings):
            X, labels, column, notes = extract_groups(settings, X, groups)
            dataset = self._build_dataset(X, y, sample_weight, multi_output=True, y_numeric=True)
            labels = None if labels is None else convert_labels(labels, row_count=len(dataset.y))
            dataset = replace(dataset, y=to_real_array(dataset.y, "y"), groups=labels, group_column=column)
            if notes:
                session.warnings["(groups)"] = " ".join([*notes, "Set groups to a column name, or to False."])
            if sigma is not None:
                dataset = dataset.weight_by_sigma(sigma, settings.resolved_loss)
            result = run_regression(session, settings, dataset)
            self._store_result(result)
            rows = np.delete(np.arange(len(dataset.y)), result.dropped_rows)
            models = tuple(replace(each, outliers=tuple(rows[list(each.outliers)].tolist())) for each in result.model)
            self.model_ = models[0] if dataset.y.ndim == 1 else models
            self._uncertainty_inputs = result.uncertainty_inputs
            for model in models:
                if session.on_note and model.noise_model:
                    session.on_note(model.describe_noise())
        return self

    def predict(self, X: Any, groups: Any = None) -> Floats:
        """Evaluate the selected formula.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The inputs. A data frame is matched by column name, and needs only the columns that a formula uses.
        groups : array-like of shape (n_samples,), str or False, optional
            The group of each row, or the name of that column of `X`. By default it is the column that `fit` read the
            groups from, if `X` has it. Other rows, and those of a new group, have the population's constants.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions. A row that lacks an input of the formula gives NaN, unless the model imputes that input.
        """
        table = self._validate_features(X, require_all_columns=False)
        labels = self._read_labels(X, groups, len(table))
        if isinstance(self.model_, tuple):
            predictions = np.column_stack([model.predict(table, labels) for model in self.model_])
            return self._check_predictions(table, predictions)
        return self._check_predictions(table, self.model_.predict(table, labels))

    def score(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> float:
        """Compute the coefficient of determination R² of the predictions.

        Parameters
        ----------
        X, y : array-like
            The data, as for `fit`.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights.
        groups : array-like of shape (n_samples,), str or False, optional
            The group of each row, as for `predict`.

        Returns
        -------
        float
            R² on the rows that have the inputs of the formula, averaged over the targets.
        """
        return self._compute_score(_compute_r2, X, y, self.predict(X, groups), sample_weight)

    def predict_interval(
        self, X: Any, level: float = 0.95, sigma: Any = None, groups: Any = None
    ) -> tuple[Floats, Floats]:
        """Compute prediction intervals, assuming that the structure of the selected formula is correct.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The inputs. A data frame is matched by column name, and needs only the columns that a formula uses.
        level : float, default=0.95
            The probability that a new value of `y` falls within its interval.
        sigma : float or array-like of shape (n_samples,) or (n_samples, n_targets), optional
            The standard deviation of the noise in the new rows; by default that of a typical training row. With 0,
            the result is a confidence band for the formula itself.
        groups : array-like of shape (n_samples,), str or False, optional
            The group of each row, as for `predict`. The interval of a new group includes the variation between groups.

        Returns
        -------
        low, high : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The ends of the intervals.
        """
        table, models = self._validate_features(X, require_all_columns=False), self._add_uncertainties()
        pairs = zip(models, split_sigma_by_target(sigma, len(models)), strict=True)
        labels = self._read_labels(X, groups, len(table))
        bounds = np.stack(
            [model.predict_interval(table, level, target_sigma, labels) for model, target_sigma in pairs], axis=-1
        )
        self._check_predictions(table, np.column_stack([model.predict(table, labels) for model in models]))
        bounds[:, self._get_training_ranges().find_incomplete_rows(table)] = np.nan
        low, high = bounds if isinstance(self.model_, tuple) else bounds[..., 0]
        return low, high

    def choose(self, choice: int | str, target: Target = None) -> Self:
        """Select another formula from the front, without searching again.

        Parameters
        ----------
        choice : int or {"balanced", "best", "knee"}
            An index into the front, or a rule: the shortest description length, the lowest loss, or the knee of the
            curve of loss against size.
        target : int or str, optional
            The index or name of the target to change; by default all targets.

        Returns
        -------
        self
            This estimator.
        """
        models = self._models
        for index in range(len(models)) if target is None else [self._get_target_index(target)]:
            models[index] = models[index].select_formula(choice)
        self._replace_models(models)
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted model as JSON, which `vgp.load` and `task=predict` read.

        Parameters
        ----------
        path : str or path-like
            The file to write. It holds the front, its standard errors and the parameters, but not the search's state.
        """
        self._add_uncertainties()
        super().save(path)

    def to_latex(self, digits: int | None = None) -> Any:
        """Export the selected formula as LaTeX.

        Parameters
        ----------
        digits : int, optional
            The number of significant digits of the constants; by default they are exact.

        Returns
        -------
        str or list of str
            Source for math mode; one for each of several targets.
        """
        formulas = [
            each.groups.front[each.chosen].expression if each.groups else each.expression for each in self._models
        ]
        return unwrap_single([formula.to_latex(digits) for formula in formulas])

    def plot_front(self, X: Any, y: Any, *, target: Target = None, ax: Axes | None = None) -> Axes:
        """Plot the error of each formula of the front against its size, and mark the selected one.

        Parameters
        ----------
        X, y : array-like
            The data to show, as for `fit`.
        target : int or str, optional
            The index or name of the target, if there are several.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
            The axes with the plot.
        """
        return reports.plot_front(self._build_report(target, (X, y)), ax)

    def plot_convergence(self, X: Any, y: Any, *, target: Target = None, ax: Axes | None = None) -> Axes:
        """Plot the lowest error against the time of the search. A model from `vgp.load` has no such history.

        Parameters
        ----------
        X, y : array-like
            The data to show, as for `fit`.
        target : int or str, optional
            The index or name of the target, if there are several.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
            The axes with the plot.
        """
        return reports.plot_convergence(self._build_report(target, (X, y)), ax)

    def plot_predictions(self, X: Any, y: Any, *, target: Target = None, ax: Axes | None = None) -> Axes:
        """Plot the predictions against the observed values.

        Parameters
        ----------
        X, y : array-like
            The data to show, as for `fit`.
        target : int or str, optional
            The index or name of the target, if there are several.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
            The axes with the plot.
        """
        return reports.plot_predictions(self._build_report(target, (X, y)), ax)

    def plot_residuals(self, X: Any, y: Any, *, target: Target = None, ax: Axes | None = None) -> Axes:
        """Plot the residuals against the predictions.

        Parameters
        ----------
        X, y : array-like
            The data to show, as for `fit`.
        target : int or str, optional
            The index or name of the target, if there are several.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
            The axes with the plot.
        """
        return reports.plot_residuals(self._build_report(target, (X, y)), ax)

    def plot_effect(self, X: Any, y: Any, variable: str, *, target: Target = None, ax: Axes | None = None) -> Axes:
        """Plot the prediction as one variable moves across its range.

        Parameters
        ----------
        X, y : array-like
            The data to show, as for `fit`.
        variable : str
            The name of the variable.
        target : int or str, optional
            The index or name of the target, if there are several.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
            The axes with the plot.
        """
        return reports.plot_effect(self._build_report(target, (X, y)), variable, ax)

    def write_report(
        self,
        path: str | PathLike[str],
        train: ReportData,
        test: ReportData | None = None,
        *,
        target: Target = None,
        groups: Any = None,
        test_groups: Any = None,
    ) -> None:
        """Write a self-contained HTML page with the formula, its scores, its plots and the front.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        train : tuple
            The training data, as ``(X, y)`` or ``(X, y, sample_weight)``.
        test : tuple, optional
            Held-out data in the same form, which adds test scores.
        target : int or str, optional
            The index or name of the target, if there are several.
        groups, test_groups : array-like or str, optional
            The group of each row of `train` and of `test`, as for `predict`.
        """
        reports.write_report(path, self._build_report(target, train, test, groups, test_groups))

    @property
    def expression_(self) -> Any:
        """The selected `Expression`; with several targets, a list of them."""
        return unwrap_single(self._formulas)

    @property
    def front_(self) -> Any:
        """The Pareto front as a list of `Expression`, smallest first; with several targets, a list of fronts."""
        return unwrap_single([FrontList(model) for model in self._models])

    @property
    def losses_(self) -> Any:
        """The training loss of each formula of `front_`."""
        return unwrap_single([np.array(model.losses) for model in self._models])

    @property
    def constants_(self) -> Any:
        """The `value`, standard `error` and `unit` of each constant, by name: c1, c2 and so on without a `form`."""
        return unwrap_single([model.require_uncertainty().constants_by_name for model in self._add_uncertainties()])

    @property
    def group_constants_(self) -> Any:
        """The `value`, standard `error` and `unit` of each constant, by group and name; empty without groups."""
        return unwrap_single([model.list_group_constants() for model in self._models])

    @property
    def group_stds_(self) -> Any:
        """The standard deviation between groups of each constant that varies, by name."""
        return unwrap_single(
            [each.groups.front[each.chosen].varying_stds if each.groups else {} for each in self._models]
        )

    @property
    def group_expression_(self) -> Any:
        """The selected formula, with the constants that vary by group as further variables."""
        return unwrap_single(
            [(each.groups.front[each.chosen] if each.groups else each).expression for each in self._models]
        )

    @property
    def alternatives_(self) -> Any:
        """The competing formulas as a list of `Alternative`, best first; with a `form` or groups, the selected one."""
        return unwrap_single([list(model.alternatives or [Alternative(model.expression)]) for model in self._models])

    @property
    def noise_model_(self) -> Any:
        """The inferred `NoiseModel`; None if `loss` was given or the algorithm is "gp" or "gpa_es"."""
        return unwrap_single([model.noise_model for model in self._models])

    @property
    def outliers_(self) -> Any:
        """The indices of the training rows that `noise_model_` treats as outliers."""
        return unwrap_single([np.array(model.outliers, np.intp) for model in self._models])

    @property
    def unit_notes_(self) -> list[str]:
        """One sentence for each unit of the fit, stating how it was parsed; an empty list without `units`."""
        check_is_fitted(self)
        units = self._serialized_parameters.get("units")
        return Settings(units=units and Units(**units)).describe_units(self._feature_names)

    @property
    def _models(self) -> list[RegressionModel]:
        return list(self.model_) if isinstance(self.model_, tuple) else [self.model_]

    @property
    def _formulas(self) -> list[Expression]:
        return [model.expression for model in self._models]

    def _generate_code(self, generate: Callable[[ExportModel], str]) -> Any:
        export_models = [
            model.groups.build_export_model(model.groups.front[model.chosen])
            if model.groups
            else model.expression.export_model
            for model in self._models
        ]
        return unwrap_single([generate(self._preprocessing.extend_export(model)) for model in export_models])

    def _replace_models(self, models: Sequence[RegressionModel]) -> None:
        self.model_ = tuple(models) if isinstance(self.model_, tuple) else models[0]

    def _add_uncertainties(self) -> list[RegressionModel]:
        """Return the models with standard errors. The first call computes them and releases the training rows."""
        if pending := vars(self).get("_uncertainty_inputs"):
            pairs = zip(pending, self._models, strict=True)
            self._replace_models([inputs.add_uncertainties(model) for inputs, model in pairs])
            self._uncertainty_inputs = ()
        return self._models

    def _get_target_index(self, target: Target) -> int:
        if target in self.targets_:
            return self.targets_.index(target)
        index = 0 if target is None and len(self.targets_) == 1 else target
        names = ", ".join(map(repr, self.targets_))
        require(index in range(len(self.targets_)), f"target must be one of {names} or its index, not {target!r}.")
        return int(index or 0)

    def _read_labels(self, X: Any, groups: Any, row_count: int) -> np.ndarray | None:
        model = self.model_[0] if isinstance(self.model_, tuple) else self.model_
        return read_prediction_labels(model.groups, X, groups, row_count)

    def _build_report(
        self,
        target: Target,
        train: ReportData,
        test: ReportData | None = None,
        groups: Any = None,
        test_groups: Any = None,
    ) -> reports.Report:
        models, index = self._add_uncertainties(), self._get_target_index(target)

        def build_dataset(data: ReportData, groups: Any) -> Dataset:
            dataset = self._build_report_dataset(data, index)
            labels = self._read_labels(data[0], groups, len(dataset.y))
            return append_group_indices(models[index], replace(dataset, groups=labels))

        train_set = build_dataset(train, groups).add_notes(*self.unit_notes_)
        test_set = None if test is None else build_dataset(test, test_groups)
        runs = [run for label, run in self.runs_.items() if label == self.targets_[index]]
        is_outlier = np.isin(np.flatnonzero(~np.isnan(train_set.X).any(axis=1)), models[index].outliers)
        model = replace(bind_formulas(models[index]), outliers=tuple(np.flatnonzero(is_outlier).tolist()))
        train_set, test_set = train_set.drop_incomplete_rows(), test_set and test_set.drop_incomplete_rows()
        return build_report(
            model, train_set, test_set, runs, self._displayed_settings, preprocessing=self._preprocessing
        )

    def _render_formulas(self) -> str:
        return render_models(self.targets_, self._models)

    def _restore(self, saved: SavedModel) -> None:
        super()._restore(saved)
        self.constraints = saved.settings.get("constraints") and Constraints(**saved.settings["constraints"])
        self.units = saved.settings.get("units") and Units(**saved.settings["units"])

    def __getstate__(self) -> dict[str, Any]:
        if self.__sklearn_is_fitted__():
            self._add_uncertainties()
        return super().__getstate__()  # type: ignore[no-any-return]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _compute_r2(y: Any, predictions: Any, sample_weight: Any) -> float:
    """Return `r2_score` in a unit in which the squares of `y` neither overflow nor underflow."""
    from sklearn.metrics import r2_score  # it doubles the import time, and __lazy_modules__ needs Python 3.15

    scale = np.ldexp(0.5, np.frexp(np.abs(np.asarray(y, np.float64)).max(initial=0))[1])
    return float(r2_score(np.asarray(y, np.float64) / scale, predictions / scale, sample_weight=sample_weight))
