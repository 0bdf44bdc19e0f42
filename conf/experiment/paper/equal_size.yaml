# @package _global_
# NCL and LoRA-NCL at the same sizes, which the paper does not show.
defaults: [/experiment/paper/grid@_global_]

hydra:
  sweeper:
    params:
      dataset: ml-1m
      model: ncl,lora_ncl
      embedding: d64,d256
      seed: 0
