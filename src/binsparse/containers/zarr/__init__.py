"""Zarr, through zarr-python."""

GROUP_FILES = ("zarr.json", ".zgroup")
METADATA_FILES = (*GROUP_FILES, ".zattrs", ".zarray", ".zmetadata")
