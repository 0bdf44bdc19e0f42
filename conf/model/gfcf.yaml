defaults:
  - override /embedding@_global_.embedding: d256 # the low-pass filter's rank

name: gfcf
_target_: graphcf.baselines.gfcf.fit

low_pass_weight: 0.3 # α
