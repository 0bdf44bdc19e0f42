# Item2vec: skip-gram on each user's shuffled items. The baseline of the Item-Graph2vec paper.
defaults:
  - item_parts/neighbours@_here_
  - item_parts/skipgram@_here_
  - _self_
  - override /embedding@_global_.embedding: d128

name: item2vec
_target_: itemgraph2vec.item2vec.fit
skipgram:
  epochs: 5 # gensim's default
