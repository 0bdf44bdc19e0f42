# Amazon's 2014 sports reviews, 5-core, as S3-Rec prepared them. A line is a user's items in time order.
defaults: [base, _self_]

name: sports
path: sequences.txt
split: leave_last
source:
  downloads:
    https://raw.githubusercontent.com/RUCAIBox/CIKM2020-S3Rec/master/data/Sports_and_Outdoors.txt: sha256:2a095e0648872beb9982408958290f5d655db5be2911c3756b5446de9f0b8de2
  conversions:
    sequences.txt: {converter: copy, inputs: [Sports_and_Outdoors.txt]}
  by_hand: null
  expected: {users: 35598, items: 18357, interactions: 296337}
