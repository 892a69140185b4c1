# @package _global_
# Run jobs through submitit on this machine. Requires the submitit extra.
defaults:
  - override /hydra/launcher: submitit_local

progress: false
hydra:
  launcher:
    timeout_min: 10080
