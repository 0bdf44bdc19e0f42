# @package _global_
# A Slurm job array, `threads` cores a job. It needs the [submitit] extra.
defaults:
  - override /hydra/launcher: submitit_slurm

threads: 8

hydra:
  launcher:
    partition: null # null: the cluster's default
    cpus_per_task: ${threads}
    mem_gb: 16
    timeout_min: 240
    max_num_timeout: 3 # a job that times out is requeued, and resumes
    array_parallelism: 32
