# @package _global_
# The baselines of LoRA-NCL's Table 2.
defaults: [/experiment/paper/grid@_global_]

hydra:
  sweeper:
    params:
      dataset: ml-1m
      model: ngcf,sgl,ncl
      embedding: d64
      seed: 0
