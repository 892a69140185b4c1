# @package _global_
# Minimize the validation loss over the swept keys. Requires the optuna extra.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    direction: minimize
    n_trials: 20
    sampler:
      seed: 0 # reproducible trials, so that a repeated sweep runs only the missing jobs
