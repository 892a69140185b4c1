# @package _global_
# Brandejsky's Figs. 3-8: the cost of a solution by the population size and cycle count of the ES.
defaults:
  - override /task: lorenz
  - override /algorithm: gpa_es

task: {study: es_strength, runs: 10}
hydra:
  sweeper:
    params:
      algorithm.es_cycles: 1,10,100
      algorithm.es_size: 10,40,100
      task.equation: x,y,z
