"""Building blocks of the models: initialization, propagation, prototypes and item-item weights."""
