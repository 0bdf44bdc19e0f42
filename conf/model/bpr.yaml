defaults:
  - lightgcn
  - _self_

name: bpr
layers: 0
