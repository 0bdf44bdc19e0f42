"""Models with no training loop."""
