"""Hydra sweeps: job directories, CPU allocation and the summary."""
