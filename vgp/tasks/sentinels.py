"""Sentinel values such as -9999, which instruments and agencies write in place of a missing value."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from vgp.arrays import Floats
from vgp.errors import InputError
from vgp.random_streams import sample_row_indices
from vgp.tasks.dataset import Dataset

_SENTINEL = re.compile(r"-?99+\.(0|9+)|-?(1|9\.9\d*)e\+(20|3\d)")
_MIN_MAGNITUDE_RATIO = 3.0  # to the nearest other value, if that has the same sign
_MAX_PLAUSIBLE_VALUE, _MIN_PLAUSIBLE_RATIO = 999, 10.0  # 99.9 and 999 are also common percentages and prices
_MAX_RARE_SENTINEL_FRACTION = 0.1  # of the rows; the error model identifies fewer as outliers
_SAMPLE_ROWS = 2000


def find_sentinels(values: Floats) -> Iterator[float]:
    """Yield the minimum and the maximum of `values` if they are conventional sentinels, far from all other values.

    A value that occurs once must also be further from the others than their range.
    """
    for extreme in np.fmin.reduce(values, initial=0), np.fmax.reduce(values, initial=0):
        if _SENTINEL.fullmatch(str(extreme)) and len(others := values[np.isfinite(values) & (values != extreme)]):
            nearest = (others * np.sign(extreme)).max()
            is_isolated = np.count_nonzero(values == extreme) > 1 or abs(extreme) - nearest > np.ptp(others)
            is_plausible = 0 < extreme <= _MAX_PLAUSIBLE_VALUE and not 0 < _MIN_PLAUSIBLE_RATIO * nearest < extreme
            if is_isolated and abs(extreme) > _MIN_MAGNITUDE_RATIO * nearest and not is_plausible:
                yield float(extreme)


def find_frequent_sentinels(values: Floats) -> list[float]:
    """Return the sentinels of `values` that are too frequent for the tests for outliers."""
    sample = values[sample_row_indices(len(values), _SAMPLE_ROWS)]
    return [
        sentinel for sentinel in find_sentinels(sample) if np.mean(sample == sentinel) > _MAX_RARE_SENTINEL_FRACTION
    ]


def select_missing_codes(sentinels: Iterable[float], X: Floats) -> list[float]:
    """Return those of `sentinels` that no column of `X` could hold as data, since a model's codes apply to all."""

    def is_code(sentinel: float, values: Floats) -> bool:
        others = values[np.isfinite(values) & (values != sentinel)]
        return not len(others) or sentinel in find_sentinels(np.append(others, np.full(2, sentinel, values.dtype)))

    return [sentinel for sentinel in sorted(set(sentinels)) if all(is_code(sentinel, values) for values in X.T)]


def require_no_sentinels(names: Sequence[str], columns: Iterable[Floats], is_series: bool = False) -> None:
    """Raise `InputError` for a sentinel that would not be excluded as an outlier, in `columns` that cannot have NaN.

    If half of a target is one value, the error model judges outliers among the other rows, which may be too few.
    """
    for name, values in zip(names, columns, strict=True):
        sample = values[sample_row_indices(len(values), _SAMPLE_ROWS)]
        is_mostly_constant = not is_series and np.mean(sample == np.median(sample)) > 0.5
        for sentinel in find_sentinels(values) if is_mostly_constant else find_frequent_sentinels(values):
            raise InputError(
                f"{_describe_frequency(name, values, sentinel)}, which looks like a code for a missing value. "
                f"{'Fill in those steps' if is_series else 'Drop those rows'}, or set loss to 'mse' to fit it as data."
            )


def describe_sentinels(dataset: Dataset) -> dict[str, str]:
    """Return a labeled warning for each frequent sentinel that remains in `dataset`."""
    targets = () if dataset.classes else np.atleast_2d(dataset.y.T)
    columns = zip(dataset.feature_names + dataset.target_names, (*dataset.X.T, *targets), strict=False)
    return {
        f"({name} is {sentinel})": f"{_describe_frequency(name, values, sentinel)}, which were fitted as data. "
        "If that value means missing, replace it with NaN or drop those rows."
        for name, values in columns
        for sentinel in find_frequent_sentinels(values)
    }


def _describe_frequency(name: str, values: Floats, sentinel: float) -> str:
    return f"Column {name!r} is {sentinel:g} on {np.count_nonzero(values == sentinel):,} of {len(values):,} rows"
