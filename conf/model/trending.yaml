name: trending
_target_: graphcf.baselines.trending.fit

half_life_days: 7.0 # an event loses half of its weight in this time
