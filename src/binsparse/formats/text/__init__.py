"""Text formats, and the reading and printing of lines of numbers."""

#: Each module has a `FORMAT`. Those known by content come before those known by name.
MODULES = (
    "matrix_market",
    "tensor_toolbox",
    "harwell_boeing",
    "frostt",
    "libsvm",
    "tables.parquet",
    "tables.delimited",
)
