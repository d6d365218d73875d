"""Paths, URLs, locks and safe replacement. Nothing here knows what a file holds."""
