# @package _global_
# The settings behind RecBole-GNN's published result.
model:
  temperature: 0.5
  contrast_weight: 0.005
trainer:
  learning_rate: 2e-3
