"""Loops over plain buffers, for the jobs at which NumPy is slow."""
