"""HDF5. h5py handles the metadata, and our threads the bytes."""
