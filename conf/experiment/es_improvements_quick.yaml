# @package _global_
# A reduced version of es_improvements that runs in seconds.
defaults:
  - es_improvements
  - _self_

task: {runs: 2}
algorithm: {population: 12, es_cycles: 5}
generations: 3
