defaults:
  - lightgcn
  - _self_

name: xsimgcl
_target_: lora_ncl.models.xsimgcl.fit

layers: 2
l2_squared: true
noise: 0.2 # ε
temperature: 0.2 # τ
contrast_weight: 0.1 # λ
contrast_layer: 1 # l*
