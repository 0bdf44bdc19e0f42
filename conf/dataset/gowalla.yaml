# Gowalla check-ins (Cho et al. 2011), prepared as in the NCL paper.
defaults: [base, _self_]

name: gowalla
path: gowalla.inter
k_core: 10
split: random
source:
  downloads:
    https://snap.stanford.edu/data/loc-gowalla_totalCheckins.txt.gz: null
  conversions:
    gowalla.inter: {converter: events, inputs: [loc-gowalla_totalCheckins.txt.gz]}
  by_hand: null
  expected: {users: 29858, items: 40988, interactions: 1027464}
