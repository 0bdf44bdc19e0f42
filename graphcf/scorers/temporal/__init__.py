"""The point-in-time retrievers and ranking features of `TemporalRanker`."""
