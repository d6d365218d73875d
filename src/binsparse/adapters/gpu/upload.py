"""Loading a tensor onto a GPU as dense, CSR, CSC or COO arrays, with no whole copy on the host."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from binsparse.adapters.gpu.channels import DeviceDestination, Gpu
from binsparse.adapters.request import Request
from binsparse.blocks.checksums import Verified
from binsparse.blocks.reader import PointerCheck, Reader, same_width
from binsparse.blocks.sources import Source
from binsparse.blocks.types import DType, cast
from binsparse.containers.arrays import ContiguousSource
from binsparse.containers.hdf5.chunks import PackedBlocks
from binsparse.errors import LimitError
from binsparse.kernels.packing import BLOCK
from binsparse.lazy.scanning import Scanner
from binsparse.model.layouts import Layout, coordinate_layout
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.loading import check_sizes, read, read_levels
from binsparse.ops.reshaping import reformat
from binsparse.runtime.call import current
from binsparse.runtime.limits import SIZES

#: Negative, since the channels' streams are numbered from 0.
BATCH_STREAM = -1

#: Threads per CUDA block and per warp. The kernels assume these values.
THREADS, WARP = 256, 32
WORDS = {4: "unsigned int", 8: "unsigned long long"}
#: How far unpacking may read past the last run. In our files, checksum tables follow it.
SLACK_BYTES = 16


@dataclass
class OnDevice:
    #: All dense, CSR, CSC, or coordinates in the order of `layout`'s stored axes.
    layout: Layout
    indices: list[Any]
    values: Any
    #: Whether the entries are known to be sorted in the stored order, without duplicates.
    canonical: bool


@contextmanager
def device_memory(gpu: Gpu) -> Iterator[DeviceDestination]:
    """Make the GPU current, and yield a destination whose memory is freed on error."""
    with gpu.current():
        destination = DeviceDestination(gpu)
        try:
            yield destination
        except BaseException as error:
            destination.release()
            traceback.clear_frames(error.__traceback__)
            if isinstance(error, gpu.out_of_memory):
                raise LimitError(
                    f"the GPU is out of memory ({error}); load slices with binsparse.open, "
                    "or ask for a narrower dtype="
                ) from None
            raise


def upload(
    raw: RawTensor,
    request: Request,
    destination: DeviceDestination,
    index_dtype: DType,
    arrive_as: Layout | None = None,
) -> OnDevice:
    """Upload a tensor, validating its indices on the host so that no kernel sees a bad one.

    If the device cannot reorder the entries, the host converts them to the layout `arrive_as`.
    """
    # Always check: host conversions need valid indices too, and only a check finds unsorted ones.
    request = replace(request, check=request.check or "structure")

    def through_host() -> OnDevice:
        ready = reformat(request.read(raw), arrive_as or asked)
        return upload(ready, replace(request, format=None), destination, index_dtype)

    asked, stored = request.layout(raw), raw.layout
    # Only the host can add the entries that a dense level needs, or drop a dense tensor's zeros.
    if not asked.stores_like(stored) and (stored.all_dense or not asked.ends_sparse):
        return through_host()
    if arrive_as and (raw.structure or not arrive_as.stores_like(stored)):
        return through_host()
    is_direct = stored.all_dense or (
        raw.ndim <= 2 and (stored.is_compressed or stored.is_coordinate)
    )
    if is_direct and not raw.structure:
        if request.is_checked and raw.in_memory and raw.nbytes <= 8 * SIZES.transfer_bytes:
            return _enqueue(replace(request, format=None).read(raw, index_dtype), destination.gpu)
        reader = request.reader(raw, index_dtype, destination)
        arrived = _upload_arrays(raw, reader, destination)
        if not reader.unordered:
            return arrived
        del arrived
        destination.release()
        if arrive_as:
            return through_host()
    return _upload_entries(raw, request, destination, index_dtype)


def _enqueue(raw: RawTensor, gpu: Gpu) -> OnDevice:
    """Upload a batch or a slice without blocking, overlapping the caller's queued work.

    The transfer runs on our own stream. The caller's stream then copies the data on the device,
    into memory that the caller may free at any time.
    """
    arrays, stream = [*raw.indices, raw.values()], gpu.stream(BATCH_STREAM)
    staged = [gpu.enqueue(array, stream) for array in arrays]
    *indices, values = targets = [gpu.empty(array.size, array.dtype) for array in arrays]
    gpu.follow(stream)
    for source, target in zip(staged, targets, strict=True):
        gpu.assign(source, target)
    stream.wait_event(gpu.record())  # The next upload may reuse the staging memory.
    return OnDevice(raw.layout, indices, values, canonical=True)


def _upload_arrays(raw: RawTensor, reader: Reader, destination: DeviceDestination) -> OnDevice:
    loaded = read_levels(raw, reader)
    values = loaded.element.values
    if raw.element.iso:
        # cuSPARSE takes raw pointers, so the iso value must be materialised, not broadcast.
        one, values = values, destination.allocate(raw.count, values.dtype)
        destination.gpu.assign(one.array, values.array)
    indices = [index.array for index in loaded.indices]
    return OnDevice(raw.layout, indices, values.array, reader.check)


def _upload_entries(
    raw: RawTensor, request: Request, destination: DeviceDestination, index_dtype: DType
) -> OnDevice:
    scanner = Scanner(raw)
    if not scanner.seekable:
        # Duplicates could be anywhere, and only a full sort on the host finds them.
        scanner = Scanner(read(raw, Reader()))
    dtype = request.value_type(raw)
    capacity = raw.count * (2 if raw.structure else 1)
    targets = [destination.allocate(capacity, index_dtype) for _ in raw.shape]
    values = destination.allocate(capacity, dtype)
    count = 0
    for coordinates, element in scanner.entries():
        for axis, target in zip(coordinates, targets, strict=True):
            destination.send(axis, target, count)
        if element.iso and element.count:
            one = destination.allocate(1, dtype)
            destination.send(cast(element.values, dtype), one, 0)
            destination.gpu.assign(one.array, values.array[count : count + element.count])
        else:
            destination.send(cast(element.values, dtype)[: element.count], values, count)
        count += element.count
    return OnDevice(
        replace(coordinate_layout(raw.ndim), transpose=raw.layout.transpose).named(),
        [target.array[:count] for target in raw.layout.to_stored(targets)],
        values.array[:count],
        canonical=not raw.structure,
    )


@cache
def _module(cupy: Any) -> Any:
    names = [f"{name}<{word}>" for name in ("unpack", "inspect") for word in WORDS.values()]
    code = Path(__file__).with_name("kernels.cu").read_text("utf-8")
    module = cupy.RawModule(code=code, options=("-std=c++17",), name_expressions=[*names, "verify"])
    try:
        module.compile()
    except Exception:  # CuPy can be installed without its compiler, and fails in many ways then.
        return None
    return module


class _Kernels:
    def __init__(self, cupy: Any) -> None:
        self.cupy, self.failed = cupy, cupy.zeros(1, np.uint32)

    def run(self, name: str, threads: int, *arguments: Any) -> None:
        typed = [np.uint64(one) if isinstance(one, int) else one for one in arguments]
        kernel = _module(self.cupy).get_function(name)
        kernel((-(-threads // THREADS),), (THREADS,), (*typed, self.failed))


def _stored(source: Source) -> Source:
    return source.base if isinstance(source, Verified) else source


def _unpacked(
    kernels: _Kernels, sources: list[Any], destination: DeviceDestination
) -> list[Any] | None:
    bounds = [source.block_bounds() for source in sources]
    start, stop = min(int(own.min()) for own in bounds), max(int(own.max()) for own in bounds)
    if stop - start > 2 * sum(int(np.diff(own).sum()) for own in bounds):
        return None  # Other arrays lie between the chunks.
    if (stop := stop + SLACK_BYTES) > (data := sources[0].data).size:
        return None
    stored = ContiguousSource("the chunks", np.dtype(np.uint8), stop - start, data, start)
    (packed,) = Reader(destination).read([stored], None, None)
    arrays = [destination.allocate(source.size, source.dtype).array for source in sources]
    for array, own in zip(arrays, bounds, strict=True):
        arguments = packed.array, kernels.cupy.asarray(own - start), array, array.size
        kernels.run(f"unpack<{WORDS[array.itemsize]}>", WARP * len(own), *arguments)
    return arrays


def upload_stored(
    cupy: Any, raw: RawTensor, destination: DeviceDestination, index_dtype: DType, dtype: DType
) -> OnDevice | None:
    """Send a large matrix to CuPy as it is stored, to be unpacked and checked on the device.

    The host validates more slowly than the bus transfers. Return None, leaving the work to the
    host, unless the matrix is contiguous or packed, needs no cast, and turns out valid and sorted.
    """
    if not raw.layout.is_compressed or raw.structure or raw.element.iso or raw.in_memory:
        return None
    pointers, *sources = raw.arrays.values()
    stored = [*map(_stored, sources)]
    is_packed = all(isinstance(one, PackedBlocks) and not one.chunk_items % BLOCK for one in stored)
    if not (is_packed or all(isinstance(one, ContiguousSource) for one in stored)):
        return None
    if (
        not same_width(stored[0].dtype, index_dtype)
        or stored[1].dtype != dtype
        or dtype.itemsize not in WORDS
    ):
        return None
    verified = [one for one in sources if isinstance(one, Verified) and current().checksums]
    if raw.count * dtype.itemsize < SIZES.device_check_bytes or not _module(cupy):
        return None
    tables = {one: one.table_of_blocks() for one in verified}
    if any(table is None or table[0] % 4 for table in tables.values()):
        return None
    check_sizes(raw)
    reader, check = Reader(destination), PointerCheck(pointers, raw.count)
    (on_device,) = reader.read([pointers], index_dtype, check)
    check.finish()
    kernels = _Kernels(cupy)
    if is_packed:
        arrays = _unpacked(kernels, stored, destination)
    else:
        arrays = [reader.read([one], None, None)[0].array for one in stored]
    if arrays is None:
        return None
    for source, array in zip(sources, arrays, strict=True):
        if (table := tables.get(source)) is not None:
            step = int(table[0]) * array.itemsize // 4
            kernels.run(
                "verify", table.size - 1, array, array.nbytes // 4, step, cupy.asarray(table)
            )
    (height, width), indices = raw.stored_shape, arrays[0].view(index_dtype)
    arguments = indices, raw.count, width, on_device.array, height
    kernels.run(f"inspect<{WORDS[indices.itemsize]}>", raw.count, *arguments)
    if kernels.failed.item():
        return None
    return OnDevice(raw.layout, [on_device.array, indices], arrays[1], canonical=True)
