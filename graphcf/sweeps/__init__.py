"""Grids and searches: many runs from one command, under any Hydra launcher and sweeper."""
