# @package _global_
# LoRA-NCL's Table 3.
defaults: [/experiment/paper/grid@_global_]

hydra:
  sweeper:
    params:
      dataset: ml-1m
      model: lora_ncl
      embedding: d64,d256
      seed: 0
