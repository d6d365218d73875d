"""NumPy's .npy files, and the .npz files of SciPy's and pydata/sparse's `save_npz`."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from binsparse.adapters import scipy as scipy_adapter
from binsparse.adapters.request import Request
from binsparse.blocks.types import exactly
from binsparse.containers import npy
from binsparse.containers.base import Group, read_plain
from binsparse.errors import ConversionError, FormatError, brief, decoding
from binsparse.formats.base import (
    Contents,
    Foreign,
    Output,
    Probe,
    compressed_group,
    coordinate_tensor,
    dense_tensor,
    has_numbers,
    numbers,
    require_zero_fill,
    shape_of,
    sole,
)
from binsparse.lazy.stored import Stored
from binsparse.lazy.stream import Stream
from binsparse.model.layouts import coordinate_layout
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.loading import read
from binsparse.ops.reshaping import dense_array, reformat
from binsparse.runtime.memory import reserve

#: The arrays that SciPy and pydata/sparse write.
MEMBERS = frozenset(
    ["format", "shape", "data", "indices", "indptr", "row", "col", "coords", "offsets", "_is_array"]
) | {"fill_value", "compressed_axes"}


def _npy_contents(probe: Probe) -> Contents:
    dataset = npy.NpyDataset.from_bytes("array", probe.opened.file)
    return sole(Stored(lambda: dense_tensor(dataset)))


def _write_npy(stream: Stream, output: Output) -> None:
    if output.compress:
        raise ConversionError(".npy has no compression; use .bsp.h5 or .bsp.npz")
    npy.write_plain(output.path, dense_array(stream.whole))


NPY = Foreign(
    "NumPy",
    (npy.SUFFIX,),
    lambda probe: probe.opened.head.startswith(npy.MAGIC),
    _npy_contents,
    _write_npy,
)


def _is_scipy(probe: Probe) -> bool:
    root = probe.root
    return bool(
        root and root.kind == "npz" and root.has("format") and has_numbers(root, "shape", "data")
    )


def _open_scipy(root: Group) -> RawTensor:
    format = read_plain(root.dataset("format")).tolist()
    shape = shape_of(root.dataset("shape").read())
    if format in ("csr", "csc") and len(shape) == 2:
        return compressed_group(root, format.upper(), shape)
    if format in ("bsr", "dia") and len(shape) == 2:
        return _through_scipy(root, format, shape)
    if format == "coo" and root.has("coords"):
        coordinates = root.dataset("coords").read()
        indices = list(coordinates) if coordinates.ndim == 2 else []
    elif format in ("coo", "csr"):
        names = ["indices"] if format == "csr" else ["row", "col"][-len(shape) :]
        indices = [numbers(root.dataset(name)) for name in names]
    else:
        raise FormatError(f"unknown SciPy format {brief(format)} for shape {list(shape)}")
    return coordinate_tensor(shape, indices, root)


def _through_scipy(root: Group, format: str, shape: tuple[int, ...]) -> RawTensor:
    import scipy.sparse

    reserve(8 * shape[0], "the row pointers")
    names = ("data", "indices", "indptr") if format == "bsr" else ("data", "offsets")
    data, *indices = (read_plain(root.dataset(name)) for name in names)
    with decoding(f"not a valid {format} matrix"):
        if any(index.dtype.kind not in "iu" for index in indices):
            raise ValueError("its indices are not integers")
        array = getattr(scipy.sparse, f"{format}_array")((data, *indices), shape=shape)
        # SciPy's conversions do not validate the indices.
        if format == "bsr":
            if (array.indptr[1:] < array.indptr[:-1]).any():
                raise ValueError("indptr decreases")
            array.check_format(full_check=True)
        elif array.offsets.tolist() != indices[0].ravel().tolist():
            raise ValueError("its offsets are out of range")
        return scipy_adapter.to_raw(array, None)


def _write_scipy(stream: Stream, output: Output) -> None:
    import scipy.sparse

    if (raw := stream.whole).ndim == 0:
        raise ConversionError("SciPy's .npz cannot hold a scalar; .npy and .bsp.npz can")
    require_zero_fill(raw, "SciPy's .npz")
    if raw.layout.all_dense:
        raw = reformat(replace(raw, fill=None), coordinate_layout(raw.ndim))
    with output.path.open("xb") as file:
        scipy.sparse.save_npz(file, scipy_adapter.from_raw(raw, Request()), output.compress)


def _npz_contents(open_matrix: Callable[[Group], RawTensor], probe: Probe) -> Contents:
    root = probe.root
    assert root
    others = [name for name in root.names() if name not in MEMBERS]
    return sole(Stored(partial(open_matrix, root)), others.copy)


SCIPY_NPZ = Foreign(
    "SciPy npz", (".npz",), _is_scipy, partial(_npz_contents, _open_scipy), _write_scipy
)


def _is_pydata(probe: Probe) -> bool:
    root = probe.root
    if not root or root.kind != "npz" or not has_numbers(root, "shape", "data", "fill_value"):
        return False
    return any(map(root.has, ("coords", "compressed_axes", "format")))


def _gcxs(root: Group, shape: tuple[int, ...]) -> RawTensor:
    """Open GCXS: CSR with the compressed axes flattened into rows, and the rest into columns."""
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


def _open_pydata(root: Group) -> RawTensor:
    shape = shape_of(root.dataset("shape").read())
    if root.has("coords"):
        raw = coordinate_tensor(shape, list(np.atleast_2d(root.dataset("coords").read())), root)
    else:
        raw = _gcxs(root, shape) if root.has("compressed_axes") else _open_scipy(root)
    with decoding("array 'fill_value' is not one value"):
        fill = exactly(root.dataset("fill_value").read().reshape(()), raw.dtype)
    return replace(raw, fill=fill) if any(fill.tobytes()) else raw


PYDATA_NPZ = Foreign("pydata/sparse npz", (), _is_pydata, partial(_npz_contents, _open_pydata))
