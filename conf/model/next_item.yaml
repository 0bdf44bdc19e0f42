# @package _global_
# docs/next-item.md has the equations.
defaults:
  - override /embedding: d128

model:
  name: next_item
  _target_: lora_ncl.models.next_item.fit

  window: 8 # two events at most this far apart in a history are a transition
  graph_neighbors: 16 # of each item in G, Eq. 1
  graph_weight: 1.0 # γ, Eq. 1
  feature_weight: 1.0 # φ, Eq. 1: of the item features, if there are any
  max_length: 32 # the last events of a history that the retriever reads
  decays: [0, 0.5, 0.82, 0.98] # λ, Eq. 2
  hidden_dim: 128 # Eq. 3
  temperature: 0.09 # τ, Eq. 3
  popularity_weight: 0.3 # β, Eq. 4
  target_decay: 0.3 # μ, Eq. 5; 0: only the next event is a target
  negatives: 256 # for each block of about 512 events
  dropout: 0.5 # of the means. Both rates fall on data with over 16 events an item
  history_dropout: 0.3 # of the events before the latest
  average_epochs: 0.6 # the time constant of the parameters' moving average
  shortlist: 100 # candidates that are re-ranked, Eq. 6; 0: no re-ranker
  reranker:
    hidden_dim: 32
    learning_rate: 0.03 # decays linearly to 0
    batch_size: 128 # users

trainer: # batch_size counts predicted events
  learning_rate: 0.015
  max_epochs: 12
  patience: 2
  validation_users: 8000
