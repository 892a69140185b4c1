import numpy as np

from vgp.tasks.dynamics import Trajectory


def test_samples_are_sorted_and_exact_duplicates_removed():
    t = np.array([2.0, 0, 1, 2])
    trajectory = Trajectory.from_arrays(t, 10 * t[:, None], -t[:, None], ["x"])
    rows = np.column_stack((trajectory.t, trajectory.X, trajectory.derivatives))
    assert rows.tolist() == [[0, 0, 0], [1, 10, -1], [2, 20, -2]]


def test_splitting_at_gaps_drops_short_segments():
    t = np.r_[0:20, 100:105, 200:230].astype(float)
    segments = Trajectory(t, t[:, None]).split_at_gaps(8)
    assert [(segment.t[0], len(segment)) for segment in segments] == [(0, 20), (200, 30)]
