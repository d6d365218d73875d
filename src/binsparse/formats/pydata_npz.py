"""The archives of pydata/sparse's `save_npz`: COO or GCXS, with a fill value."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from binsparse.blocks.types import exactly
from binsparse.containers.base import Group
from binsparse.errors import FormatError, decoding
from binsparse.formats import scipy_npz
from binsparse.formats.base import (
    Foreign,
    Probe,
    compressed_group,
    coordinate_tensor,
    has_numbers,
    numbers,
    shape_of,
)
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.loading import read


def _recognises(probe: Probe) -> bool:
    root = probe.root
    if not root or root.kind != "npz" or not has_numbers(root, "shape", "data", "fill_value"):
        return False
    return any(map(root.has, ("coords", "compressed_axes", "format")))


def _gcxs(root: Group, shape: tuple[int, ...]) -> RawTensor:
    """CSR whose rows run over the compressed axes, and whose columns over the others."""
    if len(shape) == 1:
        return coordinate_tensor(shape, [numbers(root.dataset("indices"))], root)
    axes = root.dataset("compressed_axes").read().ravel().tolist()
    if len(shape) == 2 and axes in ([0], [1]):
        return compressed_group(root, "CSC" if axes[0] else "CSR", shape)
    halves = axes, [axis for axis in range(len(shape)) if axis not in axes]
    if sorted(order := halves[0] + halves[1]) != list(range(len(shape))) or not all(halves):
        raise FormatError(f"compressed_axes {axes} does not suit the shape {list(shape)}")
    extents = [[shape[int(axis)] for axis in half] for half in halves]
    flat = read(compressed_group(root, "CSR", list(map(math.prod, extents))))
    with decoding("not a valid GCXS array"):
        rows, columns = map(np.unravel_index, flat.coordinates(), extents)
    stored = [*rows, *columns]
    raw = coordinate_tensor(shape, [stored[order.index(n)] for n in range(len(shape))], root)
    return raw.with_arrays(element=flat.element)


def _open(root: Group) -> RawTensor:
    shape = shape_of(root.dataset("shape").read())
    if root.has("coords"):
        raw = coordinate_tensor(shape, list(np.atleast_2d(root.dataset("coords").read())), root)
    else:
        raw = _gcxs(root, shape) if root.has("compressed_axes") else scipy_npz.open_matrix(root)
    with decoding("array 'fill_value' is not one value"):
        fill = exactly(root.dataset("fill_value").read().reshape(()), raw.dtype)
    return replace(raw, fill=fill) if any(fill.tobytes()) else raw


FORMAT = Foreign("pydata/sparse npz", (), _recognises, partial(scipy_npz.contents, _open))
