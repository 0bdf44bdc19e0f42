# Amazon's 2014 beauty reviews, 5-core, as S3-Rec prepared them. A line is a user's items in time order.
defaults: [base, _self_]

name: beauty
path: sequences.txt
split: leave_last
source:
  downloads:
    https://raw.githubusercontent.com/RUCAIBox/CIKM2020-S3Rec/master/data/Beauty.txt: sha256:226cce9c3105299ca0db9615d7d3fb32b3175e90da43100ae352599f0f0107b8
  conversions:
    sequences.txt: {converter: copy, inputs: [Beauty.txt]}
  by_hand: null
  expected: {users: 22363, items: 12101, interactions: 198502}
