# @package _global_
# Jobs on a Ray cluster, `threads` cores each. It needs the [ray] extra. Without
# hydra.launcher.ray.init.address, Ray starts on this machine.
defaults:
  - override /hydra/launcher: ray

threads: 1

hydra:
  launcher:
    ray:
      init:
        include_dashboard: false
      remote:
        num_cpus: ${threads}
