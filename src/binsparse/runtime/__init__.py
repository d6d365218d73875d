"""Threads, progress, memory and limits."""
