defaults:
  - lightgcn
  - _self_

name: ngcf
_target_: lora_ncl.models.ngcf.fit

l2_weight: 1e-5
message_dropout: 0.1
