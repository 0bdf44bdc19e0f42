# @package _global_
# The base of the papers' grids. A job has the same directory in all of them, so it runs only once.
defaults:
  - override /model: lora_ncl # Hydra checks the `model.*` overrides of a sweep against this model

hydra:
  mode: MULTIRUN
  job:
    config:
      override_dirname:
        exclude_keys: [experiment, launcher, threads, device]
  sweep:
    dir: ${oc.env:GRAPHCF_EXPERIMENT_RUNS,runs/experiments}
