name: popularity
_target_: graphcf.baselines.popularity.fit
