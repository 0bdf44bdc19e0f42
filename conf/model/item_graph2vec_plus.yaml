# Item-Graph2vec with settings selected on validation data. item_graph2vec.yaml describes each key.
defaults:
  - item_graph2vec
  - _self_
  - override /embedding@_global_.embedding: d64

name: item_graph2vec_plus

graph:
  user_power: 0.25
  keep: 10
  item_power: 0.6
  shrink: 5

roots: uniform
walk_length: 20
q: 1

skipgram:
  window: 2
  negatives: 3
  learning_rate: 0.15
  subsample: 0
  add_contexts: true
