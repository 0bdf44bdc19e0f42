"""Top-k over any scorer. Evaluation and serving both rank through this package."""
