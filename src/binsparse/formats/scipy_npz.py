"""The archives of `scipy.sparse.save_npz`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from binsparse.adapters import scipy as scipy_adapter
from binsparse.adapters.request import Request
from binsparse.containers.base import Group, read_plain
from binsparse.errors import ConversionError, FormatError, brief, decoding
from binsparse.formats.base import (
    Contents,
    Foreign,
    Output,
    Probe,
    compressed_group,
    coordinate_tensor,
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
from binsparse.ops.reshaping import reformat
from binsparse.runtime.memory import reserve

#: With those that pydata/sparse adds.
MEMBERS = frozenset(
    ["format", "shape", "data", "indices", "indptr", "row", "col", "coords", "offsets", "_is_array"]
) | {"fill_value", "compressed_axes"}


def _recognises(probe: Probe) -> bool:
    root = probe.root
    return bool(
        root and root.kind == "npz" and root.has("format") and has_numbers(root, "shape", "data")
    )


def open_matrix(root: Group) -> RawTensor:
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
        # Its conversions trust the indices.
        if format == "bsr":
            if (array.indptr[1:] < array.indptr[:-1]).any():
                raise ValueError("its pointers fall")
            array.check_format(full_check=True)
        elif array.offsets.tolist() != indices[0].ravel().tolist():
            raise ValueError("its offsets are out of range")
        return scipy_adapter.to_raw(array, None)


def write(stream: Stream, output: Output) -> None:
    import scipy.sparse

    if (raw := stream.whole).ndim == 0:
        raise ConversionError("SciPy's .npz cannot hold a scalar; .npy and .bsp.npz can")
    require_zero_fill(raw, "SciPy's .npz")
    if raw.layout.all_dense:
        raw = reformat(replace(raw, fill=None), coordinate_layout(raw.ndim))
    with output.path.open("xb") as file:
        scipy.sparse.save_npz(file, scipy_adapter.from_raw(raw, Request()), output.compress)


def contents(open_matrix: Callable[[Group], RawTensor], probe: Probe) -> Contents:
    root = probe.root
    assert root
    others = [name for name in root.names() if name not in MEMBERS]
    return sole(Stored(partial(open_matrix, root)), others.copy)


FORMAT = Foreign("SciPy npz", (".npz",), _recognises, partial(contents, open_matrix), write)
