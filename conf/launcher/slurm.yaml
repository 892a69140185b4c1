# @package _global_
# Submit the jobs as one SLURM array. Requires the submitit extra.
defaults:
  - override /hydra/launcher: submitit_slurm

progress: false
hydra:
  launcher:
    timeout_min: 240
    mem_gb: 8
    max_num_timeout: 3 # a job that times out is requeued, and resumes from its checkpoint
