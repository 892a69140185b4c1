"""Identification of ordinary differential equations from sampled trajectories."""

from vgp.tasks.dynamics.fitting import fit_dynamics
from vgp.tasks.dynamics.model import DynamicsModel
from vgp.tasks.dynamics.simulation import simulate_trajectory
from vgp.tasks.dynamics.trajectories import Trajectory

__all__ = ["DynamicsModel", "Trajectory", "fit_dynamics", "simulate_trajectory"]
