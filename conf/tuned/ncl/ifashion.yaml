# @package _global_
# NCL's published settings.
model:
  l2_weight: 1e-4
  temperature: 0.1
  structure_weight: 1e-9
  alpha: 1.0
  prototype_weight: 1e-10
  prototypes: 10000
