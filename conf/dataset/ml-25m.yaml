# MovieLens-25M (GroupLens), the Item-Graph2vec paper's.
defaults: [base, _self_]

name: ml-25m
path: ratings.csv
items_path: movies.csv
split: random
source:
  downloads:
    https://files.grouplens.org/datasets/movielens/ml-25m.zip: sha256:8b21cfb7eb1706b4ec0aac894368d90acf26ebdfb6aced3ebd4ad5bd1eb9c6aa
  by_hand: null
  expected: {interactions: 25000095}
