"""A validated trajectory in time order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import scipy

from vgp.arrays import Floats, Ints, Mask
from vgp.errors import InputError, require
from vgp.search.sampling import INITIAL_SAMPLE_ROWS, compute_rarity_importance
from vgp.tasks.settings import require_finite

MIN_SEGMENT_SAMPLES = 8  # needed to estimate derivatives
_GAP_RATIO = 8  # a time step is a gap if it exceeds this multiple of the local median step
_MEDIAN_WINDOW = 31  # steps
_RARE_IMPORTANCE = 10  # relative to that of a typical row


@dataclass(frozen=True, eq=False)
class Trajectory:
    """The samples of one run of a system. Indexing selects samples.

    Attributes
    ----------
    t : ndarray of shape (sample_count,)
        Strictly increasing times.
    X : ndarray of shape (sample_count, variable_count)
        The states, which are NaN where they are missing, then the controls.
    derivatives : ndarray of shape (sample_count, state_count) or None
        The time derivatives of the states, if they were measured.
    """

    t: Floats
    X: Floats
    derivatives: Floats | None = None

    @classmethod
    def from_arrays(
        cls, t: Floats, X: Floats, derivatives: Floats | None, names: Sequence[str], state_count: int = 0
    ) -> Self:
        """Sort the samples by time and merge those at one time. `names` label the columns of `X` in error messages.

        Without `derivatives`, NaN in the first `state_count` columns marks a missing value.

        Raises
        ------
        InputError
            If the lengths differ, a value is not finite, or two different samples have the same time.
        """
        require(t.shape == (len(X),), f"t must be one step, or a time for each of {len(X):,} samples, not {t.shape}.")
        require_finite(t[:, None], ["t"])
        is_missing = np.isnan(X) & (np.arange(X.shape[1]) < state_count) & (derivatives is None)
        require_finite(np.where(is_missing, 0, X), [f"Column {name!r}" for name in names])
        if derivatives is not None:
            require_finite(derivatives, [f"The derivative of {name!r}" for name in names])
        ordered = cls(t, X, derivatives)[np.argsort(t, kind="stable")]
        if len(starts := np.flatnonzero(np.diff(ordered.t, prepend=-np.inf))) == len(t):
            return ordered
        merged = replace(ordered[starts], X=np.fmax.reduceat(ordered.X, starts))
        if (is_conflict := (np.fmin.reduceat(ordered.X, starts) < merged.X).any(axis=1)).any():
            raise InputError(
                f"The time {merged.t[is_conflict.argmax()]:.12g} occurs twice, with different values. "
                "Give several trajectories separately (task.trajectory=NAME on the command line)."
            )
        return merged

    def __len__(self) -> int:
        return len(self.t)

    def __getitem__(self, indices: Ints | slice) -> Self:
        derivatives = None if self.derivatives is None else self.derivatives[indices]
        return type(self)(self.t[indices], self.X[indices], derivatives)

    def split_at_steps(self, is_boundary: Mask) -> list[Self]:
        """Return the segments between the time steps for which `is_boundary` is true."""
        return [self[start:stop] for start, stop in pairwise([0, *(np.flatnonzero(is_boundary) + 1), len(self)])]

    def split_evenly(self, max_samples: int) -> list[Self]:
        """Return the fewest segments of nearly equal length that have at most `max_samples` samples."""
        blocks = np.array_split(np.arange(len(self)), -(-len(self) // max_samples))
        return [self[indices[0] : indices[-1] + 1] for indices in blocks]

    def split_at_gaps(self, min_samples: int = 2) -> list[Self]:
        """Return the segments between gaps in time that have at least `min_samples` samples."""
        steps = np.diff(self.t)
        segments = self.split_at_steps(steps > _GAP_RATIO * scipy.ndimage.median_filter(steps, _MEDIAN_WINDOW))
        return [segment for segment in segments if len(segment) >= min_samples]


def select_rows(controls: Floats, max_count: int) -> Ints:
    """Return up to `max_count` evenly spaced rows, which include rows with a rare value of `controls`."""
    return _select_with_rare(_find_rare_rows(controls), max_count)


def select_segments(segments: Sequence[Trajectory], state_count: int, max_count: int) -> list[Trajectory]:
    """Return up to `max_count` evenly spaced `segments`, which include segments with a rare value of a control."""
    is_rare = _find_rare_rows(np.concatenate([segment.X[:, state_count:] for segment in segments]))
    starts = np.cumsum([0, *map(len, segments[:-1])])
    return [segments[index] for index in _select_with_rare(np.logical_or.reduceat(is_rare, starts), max_count)]


def _find_rare_rows(controls: Floats) -> Mask:
    """Return the rows in which a column of `controls` has a value that an even subsample may miss, as in a pulse."""
    importance = compute_rarity_importance(controls.T) if len(controls) > INITIAL_SAMPLE_ROWS else None
    return np.zeros(len(controls), bool) if importance is None else importance > _RARE_IMPORTANCE / len(controls)


def _select_with_rare(is_rare: Mask, max_count: int) -> Ints:
    """Return at most `max_count` sorted, evenly spaced indices, of which up to half are reserved for `is_rare`."""
    if len(is_rare) <= max_count:
        return np.arange(len(is_rare))
    rare, common = np.flatnonzero(is_rare), np.flatnonzero(~is_rare)
    rare = rare[select_evenly_spaced(len(rare), max((max_count + 1) // 2, max_count - len(common)))]
    return np.union1d(rare, common[select_evenly_spaced(len(common), max_count - len(rare))])


def select_evenly_spaced(count: int, max_count: int) -> Ints:
    """Return at most `max_count` evenly spaced indices from 0 to `count - 1`, both included."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(np.intp)
