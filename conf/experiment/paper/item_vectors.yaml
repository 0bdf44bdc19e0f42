# @package _global_
# Item-Graph2vec's Tables 2 and 3 and Figures 3 and 4: training on every rating.
defaults: [/experiment/paper/grid@_global_]

hydra:
  sweeper:
    params:
      dataset: ml-1m
      model: item2vec,item_graph2vec,item_graph2vec_plus,item_spectral
      dataset.min_rating: "null"
      dataset.valid_share: 0
      dataset.test_share: 0
