# @package _global_
# Run jobs in parallel processes on this machine. Requires the joblib extra.
defaults:
  - override /hydra/launcher: joblib

progress: false
