"""Devices, threads, memory, the console, and the context that `fit` receives."""
