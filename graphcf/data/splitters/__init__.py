"""Splitters: each assigns every event to a partition."""
