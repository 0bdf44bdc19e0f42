name: personal_frequency
_target_: graphcf.baselines.personal_frequency.fit

half_life_days: 90.0 # an event loses half of its weight in this time; null: plain counts
