defaults:
  - lightgcn
  - _self_

name: sgl
_target_: lora_ncl.models.sgl.fit

edge_dropout: 0.1 # ρ
temperature: 0.5 # τ
contrast_weight: 0.005 # λ₁. Large sparse data sets may need 0.1 with τ = 0.2, which is too strong for a small one
contrast_samples: null # n: estimate the contrast's denominators from n nodes. null: all, as in the paper
