# @package _global_
# Every gradient-trained baseline, and LoRA-NCL, at one size.
defaults: [/experiment/paper/grid@_global_]

hydra:
  sweeper:
    params:
      dataset: ml-1m
      model: bpr,ngcf,lightgcn,sgl,xsimgcl,ncl,lora_ncl
      embedding: d64
      seed: 0
