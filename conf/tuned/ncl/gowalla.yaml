# @package _global_
# NCL's published settings but for τ (0.05), α (0.5) and the learning rate (2e-3). On the validation
# part of a seventh of the users, these did about as well in a quarter of the epochs.
model:
  l2_weight: 1e-4
  temperature: 0.1
  structure_weight: 1e-6
  alpha: 1.5
  prototype_weight: 5e-8
  prototypes: 10
trainer:
  learning_rate: 7e-3
