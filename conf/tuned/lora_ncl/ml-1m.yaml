# @package _global_
# The NCL authors' published settings. Larger scales and rates start faster, but level off lower.
model:
  l2_weight: 1e-4
  temperature: 0.1
  structure_weight: 1e-7
  alpha: 1.0
  prototype_weight: 8e-8
  prototypes: 1000
  init_scale: 1.0
trainer:
  learning_rate: 2e-3
