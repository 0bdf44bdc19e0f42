# @package _global_
# docs/lora-ncl-plus.md has the equations.
defaults:
  - override /embedding: d256

model:
  name: lora_ncl_plus
  _target_: lora_ncl.models.lora_ncl_plus.fit

  svd_rank: 64 # of the initialization, Eq. 1
  svd_weight: 0.5 # ω; 0: random initialization
  layers: 2 # L. An odd number is less accurate on dense data
  degree_power: 0.35 # a, Eq. 2
  hidden_share: 0.4 # h: the fraction of the edges that a step masks and predicts
  user_power: 0.3 # b: an edge's weight is its user's degree to the power −b, Eq. 5
  links: 20 # item-item weights for each item; 0: none
  link_penalty: 500 # λ, Eq. 6
  link_evidence: 3.5 # κ: the penalty's largest gradient, in standard deviations of a co-occurrence count
  negatives: 1536 # draws for each block of users
  local_share: 0.6 # the fraction of them that comes from the block's own interactions
  temperature_scale: 0.9 # c: the initial temperature is c / log(1 + 1 / density), Eq. 7
  cooling: 0.9965 # ρ: the temperature decay for each step; 1: constant
  popularity_weight: 0.6 # β in training; validation selects it again afterwards
  average_decay: 0.95 # μ, Eq. 8
  steps_per_epoch: 20
  kernel: # the items' nearest-neighbor graph, Eq. 9 and 10
    neighbors: 50 # k; 0: no kernel term
    bandwidth: 0.05 # t
  shortlist: 100 # candidates that are re-ranked together, Eq. 12 to 15; 0: no re-ranker
  reranker: # g, Eq. 14
    hidden_dim: 64
    learning_rate: 0.03 # decays linearly to 0
    batch_size: 256 # users

trainer: # a step covers every user, so batch_size does not apply
  learning_rate: 0.01
  max_epochs: 40
  patience: 2
  validation_users: 10000
