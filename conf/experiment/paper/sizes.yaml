# @package _global_
# LoRA-NCL's accuracy against its embedding size (section 4.6).
defaults: [/experiment/paper/grid@_global_]

hydra:
  sweeper:
    params:
      dataset: ml-1m
      model: lora_ncl
      embedding: d16,d32,d64,d128,d256
      seed: 0
