# @package _global_
# A reduced version of es_strength that runs in seconds.
defaults:
  - es_strength
  - _self_

task: {runs: 2}
algorithm: {population: 8}
generations: 2
hydra:
  sweeper:
    params:
      algorithm.es_cycles: 1,10
      algorithm.es_size: 10,40
      task.equation: x,y
