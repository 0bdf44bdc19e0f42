# @package _global_
# τ is that of SGL's paper on its sparse data sets. A step propagates three whole graphs, so the
# batch is large, and the learning rate with it.
model:
  temperature: 0.2
  contrast_weight: 0.05
trainer:
  batch_size: 16384
  learning_rate: 1e-2
  patience: 5
