"""Text formats, and the reading and printing of lines of numbers."""
