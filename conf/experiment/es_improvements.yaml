# @package _global_
# Brandejsky's Fig. 1: how often each individual's ES improves, from the best individual to the worst.
defaults:
  - override /task: lorenz
  - override /algorithm: gpa_es

task: {study: es_improvements, runs: 10, equation: "y"}
algorithm: {population: 100}
generations: 19
