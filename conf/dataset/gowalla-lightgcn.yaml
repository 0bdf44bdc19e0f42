# LightGCN's fixed split of Gowalla. Validation comes out of train.txt.
defaults: [base, _self_]

name: gowalla-lightgcn
path: train.txt
test_path: test.txt
format: adjacency
split: random
source:
  downloads:
    https://raw.githubusercontent.com/kuandeng/LightGCN/master/Data/gowalla/train.txt: md5:5eec1eb2edb8dd648377d348b8e136cf
    https://raw.githubusercontent.com/kuandeng/LightGCN/master/Data/gowalla/test.txt: md5:c04e2c4bcd2389f53ed8281816166149
  by_hand: null
  expected: {users: 29858, items: 40981, interactions: 1027370}
