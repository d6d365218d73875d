"""Zarr, through zarr-python."""
