# @package _global_
# NCL's published settings.
model:
  l2_weight: 1e-6
  temperature: 0.05
  structure_weight: 1e-6
  alpha: 0.8
  prototype_weight: 1e-7
  prototypes: 2000
