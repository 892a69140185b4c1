# @package _global_
# A reduced version of evaluators that runs in seconds.
defaults:
  - evaluators
  - _self_

task: {runs: 3, standard_runs: 2, standard_generations: 1, stand_in: true}
algorithm: {population: 20}
generations: 3
hydra:
  sweeper:
    params:
      task.problem: slump,yacht
