# @package _global_
# The full model: the reference for the two ablations.
defaults: [/experiment/paper/grid@_global_]

hydra:
  sweeper:
    params:
      dataset: ml-1m
      model: lora_ncl
      embedding: d64
      seed: 0
