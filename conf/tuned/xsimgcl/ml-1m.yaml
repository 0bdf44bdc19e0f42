# @package _global_
# The setting behind RecBole-GNN's published result.
trainer:
  learning_rate: 2e-3
