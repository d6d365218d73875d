"""What CuPy and torch share: moving checked blocks to and from a device."""
