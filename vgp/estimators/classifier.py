"""Symbolic classification as a scikit-learn estimator."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from vgp.arrays import Floats
from vgp.estimators.formula_set import FormulaSetEstimator
from vgp.estimators.groups import remove_label_columns
from vgp.estimators.notebook import FrontList, render_models
from vgp.estimators.tabular import ReportData, unwrap_single
from vgp.expressions import Expression
from vgp.reports.classification_page import write_classification_report
from vgp.search import Constraints
from vgp.storage import SavedModel
from vgp.tasks.classification import ClassificationModel, ClassWeight, compute_log_probabilities
from vgp.tasks.runner import run_classification


@dataclass(eq=False, repr=False, kw_only=True)
class SymbolicClassifier(ClassifierMixin, FormulaSetEstimator[ClassificationModel]):  # type: ignore[misc]
    """Find formulas for the log odds of classes, by minimizing log loss.

    Two classes need one formula, for `classes_[1]`. With more, each class has one against the rest, and the
    probabilities are normalized to sum to 1. Where a formula is not finite on a new row, the class's log odds in the
    training data are used instead, with a warning.

    Parameters
    ----------
    algorithm : str or Algorithm, default="terms"
        "terms", "gp" or "gpa_es", or an object with options such as ``vgp.GP(population=1000)``.
    operators : sequence of str or Operator, optional
        The operators that a formula may use, by name or symbol. By default the algorithm's own set.
    loss : {"log_loss"}, optional
        Classification always minimizes log loss.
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
    class_weight : "balanced" or dict, optional
        The weight of each class, which multiplies `sample_weight`. "balanced" gives the classes equal total weight.
    constraints : Constraints, optional
        Limits on the structure and, with two classes, on the shape of the formula for the log odds.
    guesses : sequence of str or Expression, optional
        Formulas for the log odds that seed each search. A name that is not a column is a constant to fit.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    expression_ : Expression or list of Expression
        The log odds of `classes_[1]`; with more than two classes, of each class.
    front_ : list of Expression
        The Pareto front, smallest first; with more than two classes, a list of fronts.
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
    >>> X = np.random.default_rng(0).uniform(-2, 2, (200, 2))
    >>> y = np.where(X[:, 0] > X[:, 1], "below", "above")
    >>> model = vgp.SymbolicClassifier(generations=3, random_state=0).fit(X, y)
    >>> model.predict([[1, -1], [-1, 1]]).tolist()
    ['below', 'above']
    """

    kind = "classification"

    class_weight: ClassWeight = None
    constraints: Constraints | None = None
    guesses: Sequence[str | Expression] | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Search for formulas. Ctrl-C ends the search and keeps the best formulas so far.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The inputs. The variables are the column names of a data frame, and otherwise "x0", "x1" and so on.
            A data frame can have text, categorical and date columns. NaN marks a missing value.
        y : array-like of shape (n_samples,)
            The labels: strings, integers or booleans. There can be 2 to 200 classes, and more than 10 only with at
            least twice as many rows as classes.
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
            dataset = self._build_dataset(X, y, sample_weight)
            self._store_result(run_classification(session, settings, dataset, self.class_weight))
        return self

    def predict(self, X: Any) -> Any:
        """Predict the most probable class.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The inputs. A data frame is matched by column name, and needs only the columns that a formula uses.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`. A row that lacks an input gives None, unless the model imputes that input.
        """
        log_odds = self._predict_log_odds(X)
        labels, is_missing = self.classes_[log_odds.argmax(axis=1)], np.isnan(log_odds[:, 0])
        return np.where(is_missing, np.array(None), labels) if np.count_nonzero(is_missing) else labels

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy of `predict`.

        Parameters
        ----------
        X, y : array-like
            The data, as for `fit`.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights.

        Returns
        -------
        float
            The accuracy on the rows that have a prediction.
        """
        from sklearn.metrics import accuracy_score  # it doubles the import time, and __lazy_modules__ needs Python 3.15

        return self._compute_score(accuracy_score, X, y, self.predict(X), sample_weight)

    def predict_proba(self, X: Any) -> Floats:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The inputs. A data frame is matched by column name, and needs only the columns that a formula uses.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities in the order of `classes_`.
        """
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> Floats:
        """Predict the natural logarithm of the probability of each class.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The inputs. A data frame is matched by column name, and needs only the columns that a formula uses.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Log probabilities in the order of `classes_`.
        """
        with np.errstate(invalid="ignore"):  # a row without a prediction is NaN
            return compute_log_probabilities(self._predict_log_odds(X))

    def decision_function(self, X: Any) -> Floats:
        """Evaluate the selected formulas.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The inputs. A data frame is matched by column name, and needs only the columns that a formula uses.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            The log odds of `classes_[1]`; with more than two classes, of each class against the rest.
        """
        log_odds = self._predict_log_odds(X)
        return log_odds[:, 1] if len(self.model_.fits) == 1 else log_odds

    def choose(self, choice: int | str) -> Self:
        """Select another formula from each front, without searching again.

        Parameters
        ----------
        choice : int or {"balanced", "best", "knee"}
            An index into the front, or a rule: the shortest description length, the lowest loss, or the knee of the
            curve of loss against size.

        Returns
        -------
        self
            This estimator.
        """
        self.model_ = self.model_.select_formula(choice)
        return self

    def write_report(self, path: str | PathLike[str], train: ReportData, test: ReportData | None = None) -> None:
        """Write a self-contained HTML page with the formulas, ROC and calibration curves, and the confusion matrix.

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
        write_classification_report(path, self.model_, report)

    @property
    def classes_(self) -> Any:
        """The labels, as a sorted array."""
        return np.array(self.model_.classes)

    @property
    def expression_(self) -> Any:
        """The `Expression` for the log odds of `classes_[1]`; with more than two classes, a list with one for each."""
        return unwrap_single(self._formulas)

    @property
    def front_(self) -> Any:
        """The Pareto front as a list of `Expression`, smallest first; with more than two classes, a list of fronts."""
        return unwrap_single([FrontList(fit) for fit in self.model_.fits])

    def _predict_log_odds(self, X: Any) -> Floats:
        return self._evaluate_formulas(X, self.model_.predict_log_odds)

    def _render_formulas(self) -> str:
        return render_models(self.model_.formula_titles, self.model_.fits)

    def _restore(self, saved: SavedModel) -> None:
        super()._restore(saved)
        self.constraints = saved.settings.get("constraints") and Constraints(**saved.settings["constraints"])
