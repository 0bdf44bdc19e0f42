# @package _global_
# The settings behind RecBole-GNN's published result. With the NCL authors' own (λ_ssl 1e-7, α 1),
# validation NDCG@10 climbs several times more slowly.
model:
  l2_weight: 1e-4
  temperature: 0.1
  structure_weight: 1e-6
  alpha: 1.5
  prototype_weight: 8e-8
  prototypes: 1000
trainer:
  learning_rate: 2e-3
