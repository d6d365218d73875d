"""One tree of nodes for files and nested objects, and the walks that read and write it."""
