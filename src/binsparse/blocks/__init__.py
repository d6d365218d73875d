"""Arrays that are read, checked and written in blocks."""
