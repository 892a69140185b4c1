# @package _global_
# Chu & Nguyen's Tables III and IV: the time and memory of their three evaluators, and of vgp's.
defaults:
  - override /task: uci
  - override /algorithm: gp

task: {study: evaluators, runs: 30}
hydra:
  sweeper:
    params:
      task.problem: airfoil,housing,slump,road3d,concrete,protein,yacht,istanbul,wine_white,wine_red
      algorithm.evaluator: standard,caching,vectorized,shared
