# @package _global_
# LoRA-NCL with K-means reinitialized in each epoch.
defaults: [/experiment/paper/grid@_global_]

hydra:
  sweeper:
    params:
      dataset: ml-1m
      model: lora_ncl
      embedding: d64
      seed: 0
      model.gamma: "null"
