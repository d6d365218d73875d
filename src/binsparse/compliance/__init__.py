"""The three executables of the official compliance suite, each run with `python -m`.

The suite's own conventions, such as echoing the version, stay in this package.
"""
