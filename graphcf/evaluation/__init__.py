"""Measures of a scorer's quality."""
