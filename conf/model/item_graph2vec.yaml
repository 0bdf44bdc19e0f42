# Item-Graph2vec as published. docs/item-graph2vec.md describes the method.
defaults:
  - item_parts/neighbours@_here_
  - item_parts/skipgram@_here_
  - _self_
  - override /embedding@_global_.embedding: d128

name: item_graph2vec
_target_: itemgraph2vec.trainer.fit

graph:
  window: null # null: connect all pairs of a user's items; n: those at most n positions apart in time
  user_power: 0 # a user's edges are weighted by degree ** -user_power
  keep: null # n: keep each item's n heaviest edges, after reweighting by item_power and shrink
  item_power: 0 # an edge weight is divided by (degree + shrink) ** item_power for each endpoint
  shrink: 0 # added to each item's degree in that divisor

walker: builtin # or pecanpy, which requires the [pecanpy] extra
roots: frequency # walks start in proportion to item frequency (Eq. 2-3); or uniform
walks_per_item: 10 # on average
walk_length: 80 # in items
p: 1 # return parameter: a step back to the previous item has the bias 1/p
q: 0.001 # in-out parameter: a step to an item not adjacent to the previous one has the bias 1/q
