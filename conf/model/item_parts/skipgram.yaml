# Shared by Item2vec and Item-Graph2vec: the paper's window, and otherwise PecanPy's defaults.
skipgram:
  window: 10 # maximum positions on each side of the center
  negatives: 5 # negative samples per pair
  epochs: 1 # passes over the corpus
  min_tokens: 400000 # a smaller corpus gets more epochs, up to about this many tokens in total
  learning_rate: 0.025 # initial value; it decays linearly
  subsample: 1e-3 # items above about this fraction of the corpus are subsampled; 0: none
  add_contexts: false # true: an item's vector is the sum of its input and output embeddings
  engine: auto # the built-in kernel for one worker, else gensim. Or gensim, from the [gensim] extra
  workers: 1 # or a larger number, or all (the run's threads): these use gensim and are not repeatable
