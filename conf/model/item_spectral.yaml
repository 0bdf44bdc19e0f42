# Item vectors in closed form: a truncated SVD of the scaled user-item matrix. No walks.
defaults:
  - item_parts/neighbours@_here_
  - _self_
  - override /embedding@_global_.embedding: d64

name: item_spectral
_target_: itemgraph2vec.spectral.fit

user_power: 0.35 # a user's row is divided by degree ** user_power
item_power: 0.6 # an item's column is divided by (degree + shrink) ** item_power
shrink: 75 # reduces the weight of rare items, whose co-occurrences are mostly noise
value_power: 1.25 # each singular vector is scaled by its singular value to this power
iterations: 3 # power iterations of the randomized SVD
