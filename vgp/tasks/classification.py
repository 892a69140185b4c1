"""One-versus-rest classification, with a formula for the log odds of each class. Two classes need one formula."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.errors import InputError, require
from vgp.evaluation import Objective
from vgp.expressions.exports.methods import ExportableModel
from vgp.expressions.exports.model import ExportModel
from vgp.operators.losses import get_loss, log_loss
from vgp.search import Terms, get_algorithm
from vgp.search.description_length import compute_node_penalty
from vgp.search.prior.constraints import transform_output_range
from vgp.tasks.duplicates import find_equal_rows, merge_duplicate_rows
from vgp.tasks.extreme_inputs import are_remote, find_extreme_rows
from vgp.tasks.formula_set import FormulaSet
from vgp.tasks.regression import RegressionModel, select_formula_clamped
from vgp.tasks.session import FitSession
from vgp.tasks.settings import Settings

type ClassWeight = Mapping[Any, float] | str | None

_DEFAULT_TERMS_MAX_SIZE = 70
_MIN_EXPLAINED_PROBABILITY = 0.99
_LABEL_SMOOTHING = 0.1  # pseudo-count of the opposite label, which keeps the log odds of separable classes finite
_RARE_CLASS_FRACTION = 0.1
_MAX_LIKELIHOOD_SELECTION_ROWS = 50  # with more, `_select_by_likelihood` and `terms` select about equally well


@dataclass(frozen=True)
class ClassificationModel(ExportableModel):
    """A fitted classifier.

    Attributes
    ----------
    classes : tuple
        The class labels.
    fits : tuple of RegressionModel
        A model of the log odds of each class in `modeled_class_indices`.
    prior_log_odds : tuple of float
        The log odds of those classes in the training rows, used where a formula is not finite.
    """

    classes: tuple[Any, ...]
    fits: tuple[RegressionModel, ...]
    prior_log_odds: tuple[float, ...]

    def __post_init__(self) -> None:
        if not len(self.formula_set.formulas) == len(self.modeled_class_indices) > 0:
            raise TypeError("the number of formulas does not match the number of classes")

    @property
    def modeled_class_indices(self) -> range:
        """The indices of the classes that have a formula: only 1 if there are two classes, otherwise all."""
        return _get_modeled_class_indices(len(self.classes))

    @property
    def formula_titles(self) -> list[str]:
        """The quantity that each formula predicts."""
        return [f"log odds of {self.classes[index]}" for index in self.modeled_class_indices]

    @property
    def formula_set(self) -> FormulaSet:
        """The selected formulas, with `prior_log_odds` as their fallbacks."""
        return FormulaSet(tuple(fit.expression for fit in self.fits), self.prior_log_odds)

    def select_formula(self, choice: int | str) -> Self:
        """Return a copy with `RegressionModel.select_formula` applied for every class."""
        return replace(self, fits=tuple(fit.select_formula(choice) for fit in self.fits))

    def predict_log_odds(self, X: Floats, on_warning: Callable[[str], object] | None = None) -> Floats:
        """Return log odds of shape (row_count, class_count). `on_warning` gets a message if a fallback is used."""
        log_odds = self.formula_set(X, on_warning)
        return log_odds * [-1, 1] if len(self.fits) == 1 else log_odds

    def __str__(self) -> str:
        return "\n".join(
            f"{title} = {fit.expression}" for title, fit in zip(self.formula_titles, self.fits, strict=True)
        )

    @property
    def export_model(self) -> ExportModel:
        """The description from which the code exports are generated."""
        return self.formula_set.build_export_model(self.classes)

    def to_latex(self) -> str:
        """Return the formulas in LaTeX, named z_1, z_2, ..."""
        return self.formula_set.to_latex("z")


def compute_log_probabilities(log_odds: Floats) -> Floats:
    """Convert one-versus-rest `log_odds` of shape (row_count, class_count) to normalized log probabilities."""
    log_scores = -np.logaddexp(0, -log_odds)
    log_scores -= log_scores.max(axis=1, keepdims=True)
    log_probabilities: Floats = log_scores - np.log(np.exp(log_scores).sum(axis=1, keepdims=True))
    return log_probabilities


def fit_classification(
    session: FitSession,
    settings: Settings,
    X: Floats,
    y: Any,
    weights: Any,
    names: Sequence[str],
    classes: Sequence[Any],
    class_weight: ClassWeight = None,
) -> ClassificationModel:
    """Search for the log odds of each class by minimizing log loss. The classes share the time limit equally.

    Parameters
    ----------
    session : FitSession
        Runs each labeled search.
    settings : Settings
    X : ndarray of shape (row_count, variable_count)
    y : ndarray of shape (row_count,)
        Indices into `classes`.
    weights : array-like of shape (row_count,) or None
    names : sequence of str
        The names of the columns of `X`.
    classes : sequence
        The class labels.
    class_weight : "balanced" or mapping from label to float, optional
        Factors that multiply `weights`.

    Returns
    -------
    ClassificationModel
    """
    given_rows, (X, y, weights) = (X, y), merge_duplicate_rows(X, y, weights)
    y = y.astype(np.intp)
    weights = _apply_class_weight(y, Objective.from_arrays(log_loss, y, weights, len(X)).weights, classes, class_weight)
    extreme_rows = find_extreme_rows(X, y, weights) if settings.loss is None and settings.uses_terms else y[:0]
    if len(extreme_rows):
        weights = weights.copy()
        weights[extreme_rows] = 0
    class_counts = np.bincount(y[weights > 0], minlength=len(classes))
    if np.count_nonzero(class_counts) < 2:
        present = f"only one class, {classes[int(class_counts.argmax())]!r}," if class_counts.any() else "no class"
        raise InputError(f"There is {present} among the rows of positive weight. Classification needs at least two.")
    class_indices = _get_modeled_class_indices(len(classes))
    settings, fits, prior_log_odds = _adapt_settings(settings, len(class_indices)), [], []
    for index in class_indices:
        positive_count, negative_count = class_counts[index], class_counts.sum() - class_counts[index]
        smoothed_labels = np.where(
            y == index,
            1 - _compute_smoothing(positive_count, negative_count),
            _compute_smoothing(negative_count, positive_count),
        )
        fit = session.run_search(f"class {classes[index]}", settings, X, smoothed_labels, weights, names)
        is_short = settings.uses_terms and class_counts.sum() <= _MAX_LIKELIHOOD_SELECTION_ROWS
        fits.append(_select_by_likelihood(fit, weights, settings.choice) if is_short else fit)
        prior_log_odds.append(float(log_loss.link(np.average(smoothed_labels, weights=weights))))
    model = ClassificationModel(tuple(classes), tuple(fits), tuple(prior_log_odds))
    if not len(extreme_rows):
        return model
    # A row in the tail of a column that the model classifies with confidence would not have changed the fit.
    log_probabilities = compute_log_probabilities(model.predict_log_odds(X[extreme_rows]))
    is_explained = log_probabilities[np.arange(len(extreme_rows)), y[extreme_rows]] > np.log(_MIN_EXPLAINED_PROBABILITY)
    rows = extreme_rows[~is_explained | are_remote(X[extreme_rows], X[weights > 0])]
    outliers = find_equal_rows(*given_rows, X[rows], y[rows])
    return replace(model, fits=tuple(replace(fit, outliers=outliers) for fit in fits))


def _select_by_likelihood(fit: RegressionModel, weights: Floats, choice: int | str | None) -> RegressionModel:
    """Return `fit` with description lengths of its negative log-likelihood plus node penalties, and `choice` applied.

    A label holds under one nat. On few rows, the other penalties of `terms` exceed the gain of separating the classes.
    """
    row_count = 1 / np.square(weights / weights.sum()).sum()  # Kish's effective sample size
    lengths = 2 * np.array(fit.losses) + compute_node_penalty(row_count) * np.array(fit.sizes)
    return select_formula_clamped(replace(fit, description_lengths=tuple(lengths.tolist())), choice)


def _compute_smoothing(row_count: int, opposite_count: int) -> float:
    """Return the probability of the opposite label for each of `row_count` rows of one label.

    Smoothing penalizes the magnitude of the log odds. A rare class needs steep log odds and has few rows to justify
    them, so the smoothing of the other rows shrinks with its fraction.
    """
    rarity_factor = min(1.0, (opposite_count + 1) / (_RARE_CLASS_FRACTION * (row_count + 1)))
    return _LABEL_SMOOTHING * rarity_factor / (row_count + 2)


def _get_modeled_class_indices(class_count: int) -> range:
    return range(1 if class_count == 2 else 0, class_count)


def _adapt_settings(settings: Settings, search_count: int) -> Settings:
    """Return the settings for each of `search_count` searches for log odds."""
    is_log_loss = get_loss(settings.loss or log_loss) is log_loss
    require(is_log_loss, f"For classification, loss must be log_loss, not {settings.loss}.")
    message = "Shape constraints need two classes: with more, they would apply to every class's log odds alike."
    require(search_count == 1 or not getattr(settings.constraints, "has_shapes", False), message)
    settings = replace(settings, constraints=transform_output_range(settings.constraints, _convert_to_log_odds))
    if isinstance(algorithm := get_algorithm(settings.algorithm), Terms):  # labels have no exact formula to recover
        max_size = settings.max_size or _DEFAULT_TERMS_MAX_SIZE
        settings = replace(settings, algorithm=replace(algorithm, laws=False), max_size=max_size)
    return replace(settings, loss=log_loss, time_limit=settings.time_limit and settings.time_limit / search_count)


@np.errstate(divide="ignore")
def _convert_to_log_odds(probability: float) -> float:
    message = f"For classification, constraints.output_range holds probabilities from 0 to 1, not {probability:g}."
    require(0 <= probability <= 1 or np.isinf(probability), message)
    return float(log_loss.link(np.clip(probability, 0, 1)))


def _apply_class_weight(y: Ints, weights: Floats, classes: Sequence[Any], class_weight: ClassWeight) -> Floats:
    if class_weight is None:
        return weights
    if isinstance(class_weight, Mapping):
        return weights * _resolve_class_weights(classes, class_weight)[y]
    require(
        isinstance(class_weight, str) and class_weight == "balanced",
        f"class_weight must be 'balanced' or a dictionary from class to weight, not {class_weight!r}.",
    )
    class_totals = np.bincount(y, weights)
    return weights / np.where(class_totals > 0, class_totals, 1)[y]


def _resolve_class_weights(classes: Sequence[Any], class_weight: Mapping[Any, float]) -> Floats:
    """Return the weight of each class. A key may be `str(label)`, as in saved files and on the command line."""
    weights_by_text = {str(key): value for key, value in class_weight.items()}
    weights = [class_weight.get(label, weights_by_text.get(str(label))) for label in classes]
    unknown_keys = [key for key in class_weight if key not in classes and str(key) not in map(str, classes)]
    # A cross-validation fold may lack a class, so unknown keys are accepted if every class in `classes` has a weight.
    require(
        not unknown_keys or None not in weights,
        f"class_weight names {unknown_keys}, but the classes are {list(classes)}.",
    )
    are_valid = all(isinstance(value, Real) and 0 <= float(value) < np.inf for value in weights_by_text.values())
    require(are_valid, "Each class_weight must be a finite number that is not negative.")
    return np.array([1 if weight is None else weight for weight in weights], np.float64)
