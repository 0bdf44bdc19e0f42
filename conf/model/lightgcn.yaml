name: lightgcn
_target_: lora_ncl.models.lightgcn.fit

layers: 3
l2_weight: 1e-4 # λ_reg
l2_squared: false # false: the norm of a batch's rows, as in NCL's code; true: its square, a far stronger penalty
propagation: embedding_bag # or torch_sparse: the same values, after `make torch-sparse`

init: xavier # or svd (Eq. 11), or mf (Eq. 12)
init_scale: 1.0 # multiplies the initial embeddings
svd_normalised: false # decompose the degree-normalized matrix instead of the plain one
mf_unobserved_weight: 0.1 # the weight of unobserved pairs in Eq. 12, which a matrix of ones would otherwise fit
mf_regularisation: 10.0 # λ of Eq. 12
