"""Tensors that are read in parts. `base.Lazy` is all that a caller knows of one."""
