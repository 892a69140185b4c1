"""The test rows of a validation without the outliers of the delivered model."""

from dataclasses import replace

import numpy as np

from vgp.arrays import Floats
from vgp.tasks.duplicates import find_equal_rows
from vgp.tasks.validation import Fold, Validation


def remove_test_outliers[Model](validation: Validation[Model], X: Floats, y: Floats) -> Validation[Model]:
    """Remove the test rows that equal an outlier in `X` and `y`. Return `validation` itself if none or all do."""

    def filter_fold(fold: Fold[Model]) -> Fold[Model]:
        outliers = list(find_equal_rows(fold.test.X, fold.test.y, X, y))
        return fold._replace(test=fold.test.select_rows(np.delete(np.arange(len(fold.test.y)), outliers)))

    filtered = replace(validation, folds=tuple(map(filter_fold, validation.folds))) if len(y) else validation
    return filtered if 0 < len(filtered.test.y) < len(validation.test.y) else validation
