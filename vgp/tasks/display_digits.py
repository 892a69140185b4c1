"""The number of significant digits with which a formula can be shown and still have the error listed beside it."""

from collections.abc import Sequence

import numpy as np

from vgp.arrays import Floats
from vgp.expressions import Expression
from vgp.optimization.rounding import round_to_tolerance
from vgp.random_streams import sample_row_indices

_SAMPLE_ROWS = 256
_ERROR_FRACTION = 0.05  # by which rounding may change the predictions
_LOG_ODDS_ERROR = 0.2  # stands for the error of log odds, which are not on the scale of the target


@np.errstate(all="ignore")
def count_display_digits(formulas: Sequence[Expression], X: Floats, y: Floats, loss_name: str) -> list[int]:
    """Return the digit count of each formula, at least 4. Its error is the median, which outliers do not inflate."""
    rows = sample_row_indices(len(y), _SAMPLE_ROWS)
    X, y = X[rows], y[rows]
    errors = np.median([np.abs(formula(X) - y) for formula in formulas], axis=1)
    tolerances = _ERROR_FRACTION * (np.full_like(errors, _LOG_ODDS_ERROR) if loss_name == "log_loss" else errors)
    digit_counts: list[int] = round_to_tolerance(formulas, X, tolerances)[0].tolist()
    return digit_counts
