# @package _global_
# Train on every rating, as the Item-Graph2vec paper does. Only genre precision is measured.
dataset:
  min_rating: null
  valid_share: 0
  test_share: 0
