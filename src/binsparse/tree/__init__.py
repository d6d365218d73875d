"""A common node tree for files and nested objects, and the code that reads and writes it."""
