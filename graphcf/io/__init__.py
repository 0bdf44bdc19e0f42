"""Atomic writes, format versions, escaping and table output."""
