# LightGCN's fixed split of Yelp 2018. Validation comes out of train.txt.
defaults: [base, _self_]

name: yelp2018-lightgcn
path: train.txt
test_path: test.txt
format: adjacency
split: order # the lines are not shuffled, so validation takes their ends
source:
  downloads:
    https://raw.githubusercontent.com/kuandeng/LightGCN/master/Data/yelp2018/train.txt: md5:1b8b5d22a227e01d6de002c53d32b4c4
    https://raw.githubusercontent.com/kuandeng/LightGCN/master/Data/yelp2018/test.txt: md5:0d57d7399862c32152b045ec5d2698e7
  by_hand: null
  expected: {users: 31668, items: 38048, interactions: 1561406}
