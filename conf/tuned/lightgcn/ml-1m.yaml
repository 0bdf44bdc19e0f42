# @package _global_
# Chosen on validation. RecBole-GNN's published result has a weight of 1e-4 and a rate of 2e-3.
model:
  l2_weight: 4e-4
  l2_squared: true
trainer:
  learning_rate: 5e-3
  patience: 20
