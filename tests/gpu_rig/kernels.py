"""NumPy and SciPy in place of the CuPy kernels that loading and saving use. No other one runs.

Elementwise kernels are queued on the current stream. Sparse ones wait for their input there, and
queue their output. This file alone touches CuPy's private names.
"""

import ctypes
import itertools

import cupy
import cupyx.cusparse
import cupyx.scipy.sparse
import numpy as np

import gpu_rig

_queued = {}
_tickets = itertools.count(1)
_real_astype = cupy.ndarray.astype
_real_get = cupy.ndarray.get
_real_ravel = cupy.ndarray.ravel


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def _run(ticket):
    kernel, arrays = _queued.pop(ticket)
    with np.errstate(all="ignore"):
        kernel(*arrays)


def _check_device(array):
    assert array.device.id == cupy.cuda.runtime.getDevice(), "a kernel on the wrong device"


def _bare_view(array):
    """Like a kernel's pointer, this does not keep the memory from going back to the pool."""
    _check_device(array)
    block = array.data.mem
    memory = (ctypes.c_char * block.size).from_address(block.ptr)
    return np.ndarray(array.shape, array.dtype, memory, array.data.ptr - block.ptr, array.strides)


def _launch(kernel, output, *inputs):
    if output.size:
        _queued[ticket := next(_tickets)] = kernel, list(map(_bare_view, (output, *inputs)))
        stream = ctypes.c_void_p(cupy.cuda.get_current_stream().ptr)
        gpu_rig.library().cudaLaunchHostFunc(stream, _run, ctypes.c_void_p(ticket))
    return output


def _copy(source, target):
    return _launch(lambda out, items: np.copyto(out, items, casting="unsafe"), target, source)


def _astype(array, dtype, order="K", copy=True):
    if array.dtype == dtype and not copy:
        return _real_astype(array, dtype, order, copy=False)
    return _copy(array, cupy.empty_like(array, dtype, order))


def _contiguous(array):
    return array if array.flags.c_contiguous else array.copy()


def _ravel(array, order="C"):
    return _real_ravel(_contiguous(array.T if order == "F" else array))


def _get(array, *arguments, **options):
    with array.device:
        return _real_get(_contiguous(array), *arguments, **options)


def _stack(arrays):
    stacked = cupy.empty((len(arrays), *arrays[0].shape), arrays[0].dtype)
    return _launch(lambda out, *parts: np.stack(parts, out=out), stacked, *arrays)


def _reduction(reduce):
    return lambda array: _launch(
        lambda out, items: reduce(items, out=out), cupy.empty((), array.dtype), array
    )


def _take_entries(array, data, row, col):
    index_dtype = array.row.dtype
    array.data = cupy.asarray(data)
    array.row, array.col = (cupy.asarray(axis.astype(index_dtype)) for axis in (row, col))


def _sum_duplicates(array):
    _check_device(array.data)
    if not array.has_canonical_format:
        host = array.get()
        host.sum_duplicates()
        _take_entries(array, host.data, host.row, host.col)
        array.has_canonical_format = True


def _sort_coordinates(array, sort_by):
    """With the fault of CuPy 14.2, which leaves bool values behind under int32 indices."""
    data, row, col = array.data.get(), array.row.get(), array.col.get()
    order = np.lexsort((col, row) if sort_by == "r" else (row, col))
    left_behind = data.dtype == bool and row.dtype == np.int32
    _take_entries(array, data if left_behind else data[order], row[order], col[order])


def _conversion(format):
    def convert(array, *_):
        _check_device(array.data)
        host = array.get().asformat(format)
        dtype = (array.row if array.format == "coo" else array.indices).dtype
        indices = host.coords if format == "coo" else (host.indices, host.indptr)
        parts = [cupy.asarray(part) for part in (host.data, *(i.astype(dtype) for i in indices))]
        return getattr(cupyx.scipy.sparse, f"{format}_matrix")._from_parts(*parts, array.shape)

    return convert


def install():
    cupy._core.elementwise_copy = _copy
    cupy.stack, cupy.ascontiguousarray = _stack, _contiguous
    cupy.ndarray.astype, cupy.ndarray.get, cupy.ndarray.ravel = _astype, _get, _ravel
    cupy.ndarray.copy = lambda array, order="C": _astype(array, array.dtype, order)
    cupy.ndarray.max, cupy.ndarray.min = _reduction(np.max), _reduction(np.min)
    for kind in (cupyx.scipy.sparse.coo_array, cupyx.scipy.sparse.coo_matrix):
        kind.sum_duplicates = _sum_duplicates
    cupyx.cusparse.check_availability = lambda name: True
    cupyx.cusparse.coosort = _sort_coordinates
    for source, target in itertools.permutations(("coo", "csr", "csc"), 2):
        setattr(cupyx.cusparse, f"{source}2{target}", _conversion(target))
