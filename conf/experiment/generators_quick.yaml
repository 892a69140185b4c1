# @package _global_
# A reduced version of generators that runs in seconds.
defaults:
  - generators
  - _self_

task: {runs: 2}
algorithm: {population: 16, es_cycles: 10}
generations: 3
hydra:
  sweeper:
    params:
      algorithm.gp_generator: pcg64,minstd,rand
      algorithm.es_generator: pcg64,mt19937
