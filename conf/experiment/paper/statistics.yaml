# @package _global_
# Table 1 of both papers: the size of a data set after its filters.
defaults: [/experiment/paper/grid@_global_]

hydra:
  sweeper:
    params:
      dataset: ml-1m
      model: popularity
