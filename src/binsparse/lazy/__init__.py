"""Tensors that are read a block at a time. Callers use them through the `base.Lazy` interface."""
