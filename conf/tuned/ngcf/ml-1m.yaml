# @package _global_
# No dropout, as in RecBole-GNN's published result. That has a learning rate of 2e-4 and batches of
# 4,096. A larger batch and a decay also keep the gradient noise low, and need fewer steps.
# They and the L2 weight were chosen on validation.
model:
  message_dropout: 0.0
  l2_squared: true
  l2_weight: 5e-3
trainer:
  batch_size: 32768
  learning_rate: 4e-3
  learning_rate_decay: 0.992
  patience: 30
