# @package _global_
# LoRA-NCL as in its Table 2, at four times the baselines' size.
defaults: [/experiment/paper/grid@_global_]

hydra:
  sweeper:
    params:
      dataset: ml-1m
      model: lora_ncl
      embedding: d256
      seed: 0
