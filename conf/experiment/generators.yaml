# @package _global_
# Brandejsky's Fig. 2: each pair of random generators for the GP and for the ES.
defaults:
  - override /task: lorenz
  - override /algorithm: gpa_es

task: {study: generators, runs: 10, equation: x}
hydra:
  sweeper:
    params:
      algorithm.gp_generator: &generators pcg64,pcg64dxsm,philox,sfc64,minstd0,minstd,ranlux24,ranlux48,mt19937,rand,device
      algorithm.es_generator: *generators
