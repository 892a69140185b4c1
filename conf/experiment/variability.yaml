# @package _global_
# Brandejsky's Table 1: repeats of one seed. The unseeded `device` shows what a source of entropy would do.
defaults:
  - override /task: lorenz
  - override /algorithm: gpa_es

task: {study: variability, runs: 1}
algorithm:
  es_generator: ${.gp_generator}
hydra:
  sweeper:
    params:
      task.repeat: range(5)
      algorithm.gp_generator: rand,device
      algorithm.es_cycles: 5,10,40
      task.equation: x,y,z
