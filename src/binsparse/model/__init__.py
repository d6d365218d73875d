"""Levels, formats, types, structures and their checks. No files."""
