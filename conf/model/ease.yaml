name: ease
_target_: graphcf.baselines.ease.fit

regularisation: 500.0 # λ
half_life_days: null # a history's events lose half of their weight in this time; null: no decay
