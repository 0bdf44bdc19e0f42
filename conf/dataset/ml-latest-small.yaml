# MovieLens' small set (GroupLens), with real timestamps. GroupLens may replace the archive.
defaults: [base, _self_]

name: ml-latest-small
path: ratings.csv
items_path: movies.csv
split: random
source:
  downloads:
    https://files.grouplens.org/datasets/movielens/ml-latest-small.zip: sha256:696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436
  by_hand: null
  expected: {users: 610, items: 9724, interactions: 100836}
