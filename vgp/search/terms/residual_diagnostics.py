"""Tests on the residuals of the best formula, which set the budget of the stages and the stopping rule."""

from enum import Enum, auto

import numpy as np

from vgp.search.terms.archive import Archive
from vgp.search.terms.context import SearchContext

_MAX_ROWS = 1000
_MAX_REPEATED_FRACTION = 0.01  # of the distinct targets
_MAX_NORMAL_STATISTIC = 14.0  # Jarque-Bera; normal residuals exceed it in about 1 of 200 samples of 200 rows
_MIN_NORMAL_ROWS = 100  # with fewer the test accepts most residuals
_NOISE_KURTOSIS_RANGE = 1.7, 12.0  # from below a uniform distribution's to well above a Laplace distribution's
_MAX_EXPLAINING_SIZE, _MAX_EXPLAINING_UNEXPLAINED = 30, 0.5


class ResidualKind(Enum):
    """The kind of residuals."""

    MEASURED = auto()  # the target has few significant digits, so it is a measurement that no formula fits exactly
    EXPLAINED = auto()  # a short formula leaves normal noise
    STRUCTURED = auto()  # the residuals look like an approximation error, so an exact formula may exist
    UNKNOWN = auto()


def has_repeated_targets(context: SearchContext) -> bool:
    """Return whether more values of the target repeat than the limits of a clipped formula explain."""
    counts = np.unique(context.objective.target[_select_rows(context)], return_counts=True)[1]
    return bool(np.count_nonzero(counts > 1) > max(_MAX_REPEATED_FRACTION * len(counts), min(2, len(counts) - 1)))


def classify_residuals(context: SearchContext, archive: Archive) -> ResidualKind:
    """Classify the residuals of the best formula of `archive`, by their skewness and kurtosis."""
    objective, rows = context.objective, _select_rows(context)
    if has_repeated_targets(context):
        return ResidualKind.MEASURED
    best = archive.formulas[np.array([archive.find_best(context)[0]])]
    residuals = (context.compute_host_values(best.roots)[0] - objective.target) * np.sqrt(objective.weights)
    scores = (residuals[rows] - residuals[rows].mean()) / residuals[rows].std()
    skewness, kurtosis = np.mean(scores**2 * scores), np.mean(np.square(scores**2))
    is_short = best.sizes.item() <= _MAX_EXPLAINING_SIZE
    if not len(scores) / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4) > _MAX_NORMAL_STATISTIC:
        return ResidualKind.EXPLAINED if is_short and len(scores) >= _MIN_NORMAL_ROWS else ResidualKind.UNKNOWN
    explains_most = is_short and archive.compute_unexplained_variance(context) < _MAX_EXPLAINING_UNEXPLAINED
    may_be_noise = explains_most and _NOISE_KURTOSIS_RANGE[0] < kurtosis < _NOISE_KURTOSIS_RANGE[1]
    return ResidualKind.UNKNOWN if may_be_noise else ResidualKind.STRUCTURED


def _select_rows(context: SearchContext) -> slice:
    return slice(None, None, 1 + (context.evaluator.row_count - 1) // _MAX_ROWS)
