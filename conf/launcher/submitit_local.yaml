# @package _global_
# Like launcher=slurm, but on this machine, to test a grid before it is submitted.
defaults:
  - override /hydra/launcher: submitit_local

threads: 1

hydra:
  launcher:
    timeout_min: 10000 # every job starts at once, and the timeout includes its wait for a core
