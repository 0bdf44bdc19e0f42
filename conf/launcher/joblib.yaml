# @package _global_
# Parallel jobs on this machine, `threads` cores each. It needs the [joblib] extra.
defaults:
  - override /hydra/launcher: joblib

threads: 1

hydra:
  launcher:
    n_jobs: ${parallel_job_count:${threads}}
    batch_size: 1
