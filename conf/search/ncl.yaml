# @package _global_
# The LoRA-NCL paper's ranges, for model=lora_ncl or model=ncl. It needs the [optuna] extra.
defaults:
  - override /model: lora_ncl
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    n_trials: 50
    n_jobs: 4 # trials sampled at a time; a launcher runs them in parallel
    sampler:
      seed: 0 # so a repeated command samples the same trials, and skips those that are complete
    params:
      model.structure_weight: tag(log, interval(1e-10, 1e-6))
      model.prototype_weight: tag(log, interval(1e-10, 1e-6))
      model.temperature: tag(log, interval(0.01, 1))
      model.prototypes: tag(log, int(interval(5, 10000)))
