name: itemknn
_target_: graphcf.baselines.itemknn.fit

neighbours: 100 # kept for each item
shrinkage: 10.0 # added to the cosine's denominator, so that pairs of rare items count for less
half_life_days: null # a history's events lose half of their weight in this time; null: no decay
