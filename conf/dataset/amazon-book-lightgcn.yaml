# LightGCN's fixed split of Amazon books. Validation comes out of train.txt.
defaults: [base, _self_]

name: amazon-book-lightgcn
path: train.txt
test_path: test.txt
format: adjacency
split: random
source:
  downloads:
    https://raw.githubusercontent.com/kuandeng/LightGCN/master/Data/amazon-book/train.txt: md5:c916ecac04ca72300a016228258b41ed
    https://raw.githubusercontent.com/kuandeng/LightGCN/master/Data/amazon-book/test.txt: md5:30f8ccfea18d25007ba9fb9aba4e174d
  by_hand: null
  expected: {users: 52643, items: 91599, interactions: 2984108}
