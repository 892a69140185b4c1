"""The inputs of a report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vgp.arrays import Floats, Ints
from vgp.errors import require
from vgp.expressions.validation import to_feature_matrix, to_real_array
from vgp.formatting import format_count
from vgp.random_streams import sample_row_indices
from vgp.reports.number_format import format_number
from vgp.tasks.export_inputs import Preprocessing
from vgp.tasks.regression import RegressionModel
from vgp.tasks.validation import Validation


class Rows(NamedTuple):
    """The training or the test data of a report.

    Parameters
    ----------
    X : array_like of shape (rows, columns)
        The features, in the order of the formula's variables. A data frame's columns are matched by name.
    y : array_like of shape (rows,)
        The target.
    weights : array_like of shape (rows,), optional
        The sample weights.
    """

    X: Floats
    y: Floats
    weights: Floats | None = None

    def subsample(self, max_count: int) -> Rows:
        """Return a deterministic random sample of the rows.

        Parameters
        ----------
        max_count : int
            The maximum number of rows.

        Returns
        -------
        Rows
            The sampled rows, in their original order.
        """
        return self if len(self.y) <= max_count else self.select_rows(sample_row_indices(len(self.y), max_count))

    def select_rows(self, indices: Ints) -> Rows:
        """Return the rows at `indices`, with their weights.

        Parameters
        ----------
        indices : ndarray of int
            The row indices.

        Returns
        -------
        Rows
            The selected rows, in the order of `indices`.
        """
        return Rows(self.X[indices], self.y[indices], None if self.weights is None else self.weights[indices])


@dataclass(frozen=True, eq=False)
class Report:
    """A fitted model with its data. Text is shown literally, never as markup.

    Parameters
    ----------
    model : RegressionModel
        The model, such as a fitted regressor's ``model_``.
    train : Rows
        The training data.
    test : Rows, optional
        The held-out data.
    target : str
        The name of the target.
    history : sequence of tuple
        The generation, seconds and best loss at each improvement, as in ``runs_[label].history``.
    seconds : float, optional
        The duration of the search.
    source : str
        The name of the data, such as ``"lab.csv"``.
    notes : sequence of str
        Sentences on which rows and columns were used.
    settings : mapping
        The options to list, by name.
    validation : Validation, optional
        The fits that predict `test` in place of `model`, which may have seen those rows. The command line sets it.
    line_numbers : ndarray of shape (rows,), optional
        The line of each training row in the data file, by which outliers are listed.
    preprocessing : Preprocessing, optional
        The encoding and the imputation of the inputs, which the exports include.
    """

    model: RegressionModel
    train: Rows
    test: Rows | None = None
    target: str = "y"
    history: Sequence[tuple[int, float, float]] = ()
    seconds: float | None = None
    source: str = ""
    notes: Sequence[str] = ()
    settings: Mapping[str, object] = field(default_factory=dict)
    validation: Validation[Any] | None = None
    line_numbers: Ints | None = None
    preprocessing: Preprocessing | None = None

    def __post_init__(self) -> None:
        names = self.model.expression.names
        object.__setattr__(self, "train", _validate_rows(Rows(*self.train), names))
        test = None if self.test is None else _validate_rows(Rows(*self.test), names)
        object.__setattr__(self, "test", test if test and len(test.y) else None)
        require(len(self.train.y), "A report needs at least one training row.")

    @property
    def splits(self) -> dict[str, Rows]:
        """The training data and any test data, by the names ``"train"`` and ``"test"``."""
        return {"train": self.train} | ({"test": self.test} if self.test else {})

    @property
    def evaluation_split(self) -> str:
        """The name of the split that the main metrics are computed on."""
        return "test" if self.test else "train"

    @property
    def is_refitted(self) -> bool:
        """Whether `train` includes the rows of `test`."""
        return self.validation is not None and self.validation.is_refitted

    def predict_split[Model](self, split: str, model: Model, function: Callable[[Model, Floats], Floats]) -> Floats:
        """Predict the rows of a split, and those of ``"test"`` with models that were not fitted to them.

        Parameters
        ----------
        split : {"train", "test"}
            The name of the split.
        model : object
            The delivered model.
        function : callable
            ``function(model, X)`` returns the predictions of `model`, or of a model of `validation`.

        Returns
        -------
        ndarray
            One prediction for each row of the split.
        """
        if split == "test" and self.validation:
            return self.validation.predict(function)
        return function(model, self.splits[split].X)

    @property
    def subtitle_items(self) -> list[str]:
        """The data's name, its row counts and the duration of the search."""
        test_count = f"tested on {len(self.test.y):,} more" if self.test else "no rows held out for a test"
        if self.test and self.validation and self.is_refitted:
            fold_count = len(self.validation.folds)
            holdout = f"after a test on {len(self.test.y):,} of them"
            test_count = f"{fold_count}-fold cross-validation" if fold_count > 1 else holdout
        duration = "" if self.seconds is None else f"{format_number(self.seconds, 2)} s"
        return [self.source, f"fitted on {format_count(len(self.train.y), 'row')}", test_count, duration]


def _validate_rows(rows: Rows, names: Sequence[str]) -> Rows:
    X, y = to_feature_matrix(rows.X, names), to_real_array(rows.y, "y")
    weights = None if rows.weights is None else to_real_array(rows.weights, "weights")
    for name, values in (("y", y), ("weights", y if weights is None else weights)):
        require(values.shape == (len(X),), f"{name} must have shape ({len(X)},), one per row, not {values.shape}.")
    return Rows(X, y, weights)
