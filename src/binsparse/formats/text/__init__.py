"""Text formats, and the reading and printing of lines of numbers."""

#: Each module has a `FORMAT`. Those known by content come before those known by name.
#: Matrix Market's comes first, as `tenx.lone_matrix`.
MODULES = (
    "tensor_toolbox",
    "harwell_boeing",
    "frostt",
    "libsvm",
    "tables.parquet",
    "tables.delimited",
    "tables.parts",
)
