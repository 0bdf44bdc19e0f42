defaults:
  - _self_
  - dataset: demo
  - embedding: d64
  - model: auto
  - optional tuned: ${model}/${dataset} # settings chosen on this data set's validation set
  - experiment: null
  - launcher: null # for a grid: joblib, ray, slurm or submitit_local
  - search: null # Optuna instead of a grid
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0 # of the model; the split has its own, dataset.seed
device: auto # of gradient-trained models: a CUDA GPU if there is one; or cpu, cuda, cuda:N
threads: null # null: OMP_NUM_THREADS if set, else every physical core
# true: after the metrics are taken, train again on all the data and save that model.
# train+valid: train again on those two sets before the test, as papers on fixed splits do.
refit: false
# Approximate search in the saved model; the metrics are always exact. auto: from 100,000 items.
index: auto # or true, false

evaluation:
  metrics: [recall, ndcg, hit, mrr] # also precision and map; each is measured at every cutoff
  cutoffs: [10, 20, 50]
  # The validation metric that selects the epoch, a search's best trial and a report's best row.
  # Its name and its cutoff are added to the two lists.
  selection_metric: ndcg@10

trainer: # gradient-trained models only
  learning_rate: 1e-3
  learning_rate_decay: 1.0 # multiplies the learning rate after each epoch
  batch_size: auto # 4,096 pairs, or as near as gives an epoch 32 to 512 steps
  max_epochs: 300
  patience: 10 # epochs without a better validation score
  validation_users: null # score each epoch on a sample of this many users; null: on all
  precision: auto # of a step's products. auto: bfloat16 where it is faster; or float32

hydra:
  output_subdir: null # Hydra writes nothing, so a rejected directory is left unchanged
  job:
    chdir: false
    config:
      override_dirname:
        exclude_keys: [launcher, threads, device] # a grid may resume on other hardware
  callbacks:
    sweep:
      _target_: graphcf.cli.hydra_app.SweepCallback
      scratch_directory: ${hydra.sweep.dir}/.start-${now:%Y%m%d-%H%M%S-%f}
  run:
    dir: runs/${hydra:runtime.choices.model}-${hydra:runtime.choices.dataset}-${now:%Y%m%d-%H%M%S-%f}
  sweep:
    dir: runs/grid-${grid_digest:${hydra_override_dirname:}}
    subdir: ${job_name:${hydra_override_dirname:}}
