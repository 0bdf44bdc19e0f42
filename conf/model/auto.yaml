# @package _global_
# docs/auto.md describes the model. The settings of lora_ncl_plus apply to that part of it.
defaults:
  - lora_ncl_plus
  - _self_

refit: true

model:
  name: auto
  _target_: lora_ncl.auto.fitting.fit

  time_budget: null # seconds for the fit; null: no limit
  temporal: # under a global temporal split
    windows: 10 # earlier time windows that the ranker is trained on
    queries: 15000 # training queries in all of the windows together
    max_events: 3000000 # the retrievers learn from this many latest events; trends use all
    new_candidates: 192 # for each query, from outside its history
    own_candidates: 64 # and from its history
    graph_epochs: 2 # of the lora_ncl_plus retriever; 0: leave it out
