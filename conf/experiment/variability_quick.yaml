# @package _global_
# A reduced version of variability that runs in seconds.
defaults:
  - variability
  - _self_

algorithm: {population: 8}
generations: 2
dtype: longdouble
hydra:
  sweeper:
    params:
      task.repeat: range(2)
      algorithm.es_cycles: 5,10
      task.equation: x
