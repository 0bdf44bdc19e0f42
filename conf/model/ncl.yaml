defaults:
  - lightgcn
  - _self_

name: ncl
_target_: lora_ncl.models.ncl.fit

temperature: 0.1 # τ
alpha: 1.0 # the item side's weight in Eq. 5 and 9
structure_weight: 1e-7 # λ_ssl; 0 disables the loss
structure_layer: 2 # the even layer k of Eq. 3 and 4
structure_samples: null # n: estimate their denominators from n nodes. null: all, as in the paper
prototype_weight: 8e-8 # λ_proto; 0 disables the loss and the E-step
prototypes: 1000 # K-means clusters on each side
warmup_epochs: 20 # without the prototype loss, and without early stopping
gamma: null # Eq. 21's weight of the previous centroids, 0 to 100; null restarts K-means each epoch
