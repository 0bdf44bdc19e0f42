# @package _global_
# LoRA-NCL with random initialization. It converges slowly, and is stopped at 60 epochs.
defaults: [/experiment/paper/grid@_global_]

hydra:
  sweeper:
    params:
      dataset: ml-1m
      model: lora_ncl
      embedding: d64
      seed: 0
      model.init: xavier
      trainer.max_epochs: 60
