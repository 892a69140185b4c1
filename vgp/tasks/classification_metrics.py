"""The confusion matrix and the scores of a classifier."""

from typing import Any

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.tasks.classification import compute_log_probabilities


class ClassificationMetrics:
    """The predictions of a classifier on labeled rows.

    Parameters
    ----------
    log_odds : ndarray of shape (row_count, class_count)
        From `ClassificationModel.predict_log_odds`.
    y : ndarray of shape (row_count,)
        Class indices.
    weights : ndarray of shape (row_count,), optional

    Attributes
    ----------
    true_classes : ndarray of shape (row_count,)
        `y` as integers.
    log_odds, log_probabilities : ndarray of shape (row_count, class_count)
    confusion_matrix : ndarray of shape (class_count, class_count)
        The total weight for each true class (row) and predicted class (column).
    """

    def __init__(self, log_odds: Floats, y: Any, weights: Floats | None = None) -> None:
        self.true_classes: Ints = y.astype(np.intp)
        self.weights = np.ones(len(y)) if weights is None else weights
        self.log_odds, class_count = log_odds, log_odds.shape[1]
        self.log_probabilities = compute_log_probabilities(self.log_odds)
        cell_indices = self.true_classes * class_count + self.log_odds.argmax(axis=1)
        self.confusion_matrix = np.bincount(cell_indices, self.weights, class_count**2).reshape(class_count, -1)

    @np.errstate(invalid="ignore")
    def compute_recall_and_precision(self) -> tuple[Floats, Floats]:
        """Return each class's recall (NaN if it never occurs) and precision (NaN if it is never predicted)."""
        matrix = self.confusion_matrix
        return matrix.diagonal() / matrix.sum(axis=1), matrix.diagonal() / matrix.sum(axis=0)

    def compute_scores(self) -> dict[str, float]:
        """Return the weighted `accuracy`, `balanced_accuracy` and `log_loss`."""
        row_losses = -self.log_probabilities[np.arange(len(self.true_classes)), self.true_classes]
        return {
            "accuracy": float(np.trace(self.confusion_matrix) / self.confusion_matrix.sum()),
            "balanced_accuracy": float(np.nanmean(self.compute_recall_and_precision()[0])),
            "log_loss": float(np.average(row_losses, weights=self.weights)),
        }
