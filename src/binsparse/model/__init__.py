"""The data model: levels, layouts, structures and the descriptor. It opens no files."""
