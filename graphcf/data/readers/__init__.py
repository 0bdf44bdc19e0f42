"""Readers for event logs, items files and id lists."""
