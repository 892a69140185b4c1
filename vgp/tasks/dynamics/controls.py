"""Detection of held controls (zero-order hold), whose jumps make the derivatives of the states discontinuous."""

from collections.abc import Sequence

import numpy as np

from vgp.arrays import Floats, Mask
from vgp.tasks.dynamics.trajectories import Trajectory

_MIN_JUMP_RATIO = 0.9  # of the second difference to the first; it is lower for a smooth signal that is well sampled


def detect_held_controls(trajectories: Sequence[Trajectory], state_count: int) -> Mask:
    """Return, for each control, whether most of its changes are jumps."""
    differences = np.concatenate([np.diff(trajectory.X[:, state_count:], axis=0) for trajectory in trajectories])
    is_change = differences[1:] != 0
    is_jump = is_change & (np.abs(np.diff(differences, axis=0)) > _MIN_JUMP_RATIO * np.abs(differences[1:]))
    is_held: Mask = 2 * is_jump.sum(axis=0) > is_change.sum(axis=0)
    return is_held


def split_at_jumps(trajectories: Sequence[Trajectory], is_held: Mask) -> list[Trajectory]:
    """Split `trajectories` where a held control changes, so that the time of a jump between samples does not matter."""
    segments = []
    for trajectory in trajectories:
        controls = trajectory.X[:, trajectory.X.shape[1] - len(is_held) :]
        segments += trajectory.split_at_steps(np.diff(controls[:, is_held], axis=0).any(axis=1))
    return segments


def are_piecewise_constant(controls: Floats) -> Mask:
    """Return, for each column of `controls`, whether it has over two samples and no two consecutive changes."""
    is_change = np.diff(controls, axis=0) != 0
    is_piecewise_constant: Mask = ~(is_change[1:] & is_change[:-1]).any(axis=0) & (len(controls) > 2)
    return is_piecewise_constant
