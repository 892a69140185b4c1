# @package _global_
# Run jobs on the Ray cluster at RAY_ADDRESS, or on a new local one. Requires the ray extra and Python 3.14.
defaults:
  - override /hydra/launcher: ray

progress: false
