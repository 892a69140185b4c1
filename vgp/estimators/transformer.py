"""Feature construction as a scikit-learn transformer."""

from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin

from vgp.arrays import Floats
from vgp.errors import require
from vgp.estimators.formula_set import FormulaSetEstimator
from vgp.estimators.groups import remove_label_columns
from vgp.estimators.notebook import render_formula_list
from vgp.estimators.tabular import ReportData
from vgp.expressions import Expression
from vgp.expressions.validation import validate_names
from vgp.reports.features_page import write_features_report
from vgp.tasks.features import FeatureModel, FeatureOptions
from vgp.tasks.runner import run_transform


@dataclass(eq=False, repr=False, kw_only=True)
class SymbolicTransformer(TransformerMixin, FormulaSetEstimator[FeatureModel]):  # type: ignore[misc]
    """Construct features from the terms of a formula for `y`. Each feature is named by its formula.

    Where a feature is not finite on a new row, its training mean is used instead, with a warning.

    Parameters
    ----------
    algorithm : str or Algorithm, default="terms"
        "terms", "gp" or "gpa_es", or an object with options such as ``vgp.GP(population=1000)``.
    operators : sequence of str or Operator, optional
        The operators that a formula may use, by name or symbol. By default the algorithm's own set.
    loss : str or Loss, optional
        "mse", "mae", "huber", "quantile(0.9)", "relative", "poisson", or a loss from `vgp.loss`. By default the
        algorithm's own.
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
    n_components : int, optional
        The maximum number of features, up to 1,000. By default each term of the selected formula is one feature.
    max_correlation : float, default=0.9
        The maximum absolute correlation between two features.
    classify : bool, optional
        Whether `y` holds class labels. By default strings and booleans are labels, and numbers are not.

    Attributes
    ----------
    expressions_ : list of Expression
        The features, the most useful first.
    targets_ : tuple of str
        The name of each target.
    outliers_ : ndarray of int
        The indices of the training rows that the fit excluded; empty if `loss` was given.
    runs_ : dict of str to SearchRun
        The state of each search, by label.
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
    >>> X = np.random.default_rng(0).uniform(1, 4, (100, 3))
    >>> transformer = vgp.SymbolicTransformer(generations=3, random_state=0).fit(X, 3 * X[:, 0] * X[:, 1])
    >>> transformer.get_feature_names_out().tolist()
    ['x0*x1']
    """

    kind = "transform"
    _warm_start_overridable = (*FormulaSetEstimator._warm_start_overridable, "n_components", "max_correlation")

    n_components: int | None = FeatureOptions.n_components
    max_correlation: float = FeatureOptions.max_correlation
    classify: bool | None = FeatureOptions.classify

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Search for a formula and select features from its terms.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The inputs. The variables are the column names of a data frame, and otherwise "x0", "x1" and so on.
            A data frame can have text, categorical and date columns. NaN marks a missing value.
        y : array-like of shape (n_samples,)
            The target: numbers or class labels.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. Rows of zero weight are ignored.

        Returns
        -------
        self
            This estimator.

        Raises
        ------
        InputError
            If a parameter or the data is invalid. The estimator is then unchanged.
        """
        with self._open_session() as (session, settings):
            X = remove_label_columns(session, settings, X)
            options, dataset = self._build_options(FeatureOptions), self._build_dataset(X, y, sample_weight)
            self._store_result(run_transform(session, settings, dataset, options))
        return self

    def transform(self, X: Any) -> Floats:
        """Evaluate the features.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The inputs. A data frame is matched by column name, and needs only the columns that a formula uses.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            One column for each feature. The columns of `X` are not included.
        """
        return self._evaluate_formulas(X, self.model_.formula_set)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Return the formula of each feature as text.

        Parameters
        ----------
        input_features : array-like of str, optional
            The names of the variables, which a pipeline passes on from its previous step. They must equal
            `feature_names_in_` if that is defined.

        Returns
        -------
        ndarray of str objects
            Names that `Expression.parse` reads back as the features.
        """
        formulas, names = self._formulas, self._feature_names
        if input_features is not None:
            input_names = validate_names(input_features)
            # scikit-learn's estimator checks match the wording of both messages.
            has_same_names = input_names == tuple(getattr(self, "feature_names_in_", input_names))
            require(has_same_names, "input_features is not equal to feature_names_in_.")
            message = f"input_features should have length equal to number of features ({self.n_features_in_})."
            require(len(input_names) == self.n_features_in_, message)
            if not hasattr(self, "feature_names_in_"):
                indices = self._imputation.indicator_indices if self._imputation else ()
                names = (*input_names, *(f"{input_names[index]} is missing" for index in indices))
        return np.array([str(replace(formula, names=names)) for formula in formulas], object)

    def write_report(self, path: str | PathLike[str], train: ReportData, test: ReportData | None = None) -> None:
        """Write a self-contained HTML page with the features, their correlations and the variance that they explain.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        train : tuple
            The training data, as ``(X, y)`` or ``(X, y, sample_weight)``.
        test : tuple, optional
            Held-out data in the same form, which adds test scores.
        """
        report = self._build_report(train, test)
        write_features_report(path, self.model_, report)

    @property
    def expressions_(self) -> list[Expression]:
        """The formula of each feature, the most useful first."""
        return list(self._formulas)

    def _render_formulas(self) -> str:
        return render_formula_list(self._formulas)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
