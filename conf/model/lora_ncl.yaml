defaults:
  - ncl
  - _self_

name: lora_ncl
init: svd
gamma: 1.0
