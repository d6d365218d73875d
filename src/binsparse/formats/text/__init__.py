"""Text formats, and shared code to parse and print lines of numbers."""
