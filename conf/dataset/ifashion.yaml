# Alibaba iFashion, as the NCL authors prepared it.
defaults: [base, _self_]

name: ifashion
path: alibaba.inter
split: random
source:
  downloads: {}
  by_hand: Download alibaba.zip, which is linked from the README of https://github.com/RUCAIBox/NCL
  expected: {users: 300000, items: 81614, interactions: 1607813}
